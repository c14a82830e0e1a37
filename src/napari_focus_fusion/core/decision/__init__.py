"""From focus scores to an index map, a height and a confidence."""
