"""Tile sizes and memory budgets. They trade time for memory, and none changes a result."""

_MIB = 2**20

LARGEST_TILE = 6144
"""A plane with a longer side than this is never read whole."""
TILE = 2048
"""The least side of a tile whose planes are shared out among the cores."""
LAZY_TILE = 1280
"""The same in a dask graph. It is smaller, because every core works on a tile of its own."""
EDIT_TILE = 1024
"""The side of the squares in which edits of an index map are looked for."""
PIECE = 2560
"""The side of the squares in which a pass over a whole plane reads one that is stored in chunks."""
CHUNK = 1024
"""The side of the chunks in which large planes are offered to dask, and written to Zarr."""
WRITTEN_TILE = 4096
"""The side of the squares in which an array in memory goes to a file."""

PIXELS_IN_HAND = 64 * _MIB
"""The planes that threads work on at once have about this many pixels together."""
DECIDED_PIXELS = 16 * _MIB
"""In a graph, the tiles of a larger plane are decided twice, and not kept in between."""
HELD_BYTES = 320 * _MIB
"""For the planes that are read several times while a stack is prepared."""
SLAB_BYTES = 128 * _MIB
"""For the planes that one stored chunk spans."""
LAYER_BYTES = 512 * _MIB
"""For the decoded planes of all layers, which the next stroke or click will need."""
RESULT_BYTES = 256 * _MIB
"""A larger result goes to its files block by block."""
