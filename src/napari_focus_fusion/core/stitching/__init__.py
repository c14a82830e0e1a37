"""Tile scans: the fused stacks of many positions, joined into one picture and one relief."""
