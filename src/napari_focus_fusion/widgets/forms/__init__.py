"""Settings and pickers that several widgets share."""
