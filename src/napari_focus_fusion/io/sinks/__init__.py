"""One writer per family of formats, each giving a `Sink`."""
