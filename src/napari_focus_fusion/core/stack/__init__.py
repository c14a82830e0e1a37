"""A stack: its axes, its calibration, and views of its planes."""
