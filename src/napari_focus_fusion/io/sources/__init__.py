"""One reader per family of formats, each giving a `Source`."""
