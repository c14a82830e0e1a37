"""One file for each widget of the manifest."""
