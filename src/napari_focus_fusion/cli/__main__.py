"""Lets ``python -m napari_focus_fusion.cli`` stand in for the command."""

from . import program

program()
