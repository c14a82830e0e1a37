"""Arrays in, arrays out: nothing here knows of napari, Qt or the command line."""
