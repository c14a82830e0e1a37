"""Lets ``python -m napari_focus_fusion.cli`` stand in for the command."""

from . import main

raise SystemExit(main())
