"""From a result to layers and files."""
