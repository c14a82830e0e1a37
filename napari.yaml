name: napari-focus-fusion
display_name: Focus Fusion
visibility: public
categories: [Image Processing, Measurement, Visualization]
contributions:
  commands:
    - id: napari-focus-fusion.fuse
      title: Fuse a focal stack
      python_name: napari_focus_fusion.widgets.fuse.widget:FuseWidget
    - id: napari-focus-fusion.inspect
      title: Inspect a fusion
      python_name: napari_focus_fusion.widgets.inspect:InspectWidget
    - id: napari-focus-fusion.retouch
      title: Retouch a fusion
      python_name: napari_focus_fusion.widgets.retouch:RetouchWidget
    - id: napari-focus-fusion.measure
      title: Measure heights, and export figures and meshes
      python_name: napari_focus_fusion.widgets.measure.widget:MeasureWidget
    - id: napari-focus-fusion.write_surface
      title: Save a surface as a mesh
      python_name: napari_focus_fusion.widgets.measure.export:write_surface_layer
    - id: napari-focus-fusion.evaluate
      title: Evaluate a fusion
      python_name: napari_focus_fusion.widgets.evaluate:EvaluateWidget
    - id: napari-focus-fusion.train
      title: Train a fusion dictionary
      python_name: napari_focus_fusion.widgets.train:TrainWidget
    - id: napari-focus-fusion.batch
      title: Fuse a folder of stacks
      python_name: napari_focus_fusion.widgets.batch:BatchWidget
    - id: napari-focus-fusion.open_stack
      title: Open a stack with its calibration
      python_name: napari_focus_fusion.widgets.open_stack:OpenStackWidget
    - id: napari-focus-fusion.read
      title: Read an OME-TIFF or a folder with its calibration
      python_name: napari_focus_fusion.widgets.specimen.reader:get_reader
    - id: napari-focus-fusion.colour_pair
      title: Colour pair (simulated)
      python_name: napari_focus_fusion.widgets.specimen.reader:colour_pair
    - id: napari-focus-fusion.brightfield
      title: Brightfield stack (simulated)
      python_name: napari_focus_fusion.widgets.specimen.reader:brightfield
    - id: napari-focus-fusion.fluorescence
      title: Two-channel fluorescence stack (simulated)
      python_name: napari_focus_fusion.widgets.specimen.reader:fluorescence
    - id: napari-focus-fusion.epithelium
      title: Epithelium behind debris (simulated)
      python_name: napari_focus_fusion.widgets.specimen.reader:epithelium
    - id: napari-focus-fusion.tile_scan
      title: Tile scan (simulated)
      python_name: napari_focus_fusion.widgets.specimen.reader:tile_scan

  widgets:
    - command: napari-focus-fusion.fuse
      display_name: Fuse
    - command: napari-focus-fusion.inspect
      display_name: Inspect
    - command: napari-focus-fusion.retouch
      display_name: Retouch
    - command: napari-focus-fusion.measure
      display_name: Measure
    - command: napari-focus-fusion.evaluate
      display_name: Evaluate
    - command: napari-focus-fusion.train
      display_name: Train dictionary
    - command: napari-focus-fusion.batch
      display_name: Batch
    - command: napari-focus-fusion.open_stack
      display_name: Open stack

  menus:
    napari/layers/project:
      - command: napari-focus-fusion.fuse
    napari/layers/visualize:
      - command: napari-focus-fusion.inspect
    napari/layers/annotate:
      - command: napari-focus-fusion.retouch
    napari/layers/measure:
      - command: napari-focus-fusion.measure
      - command: napari-focus-fusion.evaluate
    napari/layers/data:
      - command: napari-focus-fusion.train
    napari/file/io_utilities:
      - command: napari-focus-fusion.open_stack
      - command: napari-focus-fusion.batch

  # Of files, only OME-TIFF: claiming *.tif would make napari ask which reader to use for every TIFF.
  readers:
    - command: napari-focus-fusion.read
      filename_patterns:
        ["*.ome.tif", "*.ome.tiff", "*.czi", "*.nd2", "*.lif", "*.dv", "*.stk", "*.svs", "*.ndpi"]
      accepts_directories: true

  writers:
    - command: napari-focus-fusion.write_surface
      display_name: Mesh
      layer_types: [surface]
      filename_extensions: [.ply, .stl, .glb]

  sample_data:
    - key: colour_pair
      display_name: Colour pair (simulated)
      command: napari-focus-fusion.colour_pair
    - key: brightfield
      display_name: Brightfield stack (simulated)
      command: napari-focus-fusion.brightfield
    - key: fluorescence
      display_name: Two-channel fluorescence stack (simulated)
      command: napari-focus-fusion.fluorescence
    - key: epithelium
      display_name: Epithelium behind debris (simulated)
      command: napari-focus-fusion.epithelium
    - key: tile_scan
      display_name: Tile scan (simulated)
      command: napari-focus-fusion.tile_scan
