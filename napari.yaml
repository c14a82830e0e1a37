name: napari-focus-fusion
display_name: Focus Fusion
