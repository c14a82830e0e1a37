"""The napari side: layers to arrays, options to calls, results to layers."""
