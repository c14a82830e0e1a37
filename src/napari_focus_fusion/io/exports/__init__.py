"""A result for other programs and for people: meshes, figures and tables of measurements."""
