"""A result for other programs and for people: meshes, figures, tables and the report."""
