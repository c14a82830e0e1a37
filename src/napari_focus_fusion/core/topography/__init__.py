"""A result's heights as a surface in physical units: to measure, to triangulate and to draw."""
