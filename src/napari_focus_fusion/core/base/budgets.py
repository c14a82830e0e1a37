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
BLOCK_PIXELS = 2 * _MIB
"""A blend that works band by band cuts its window into blocks of at most about this many."""
LEAST_BLOCK = 400
"""The side below which a block, or a strip of a tile, would be mostly margin."""

PIXELS_IN_HAND = 64 * _MIB
"""The planes that threads work on at once have about this many pixels together."""
DECIDED_PIXELS = 16 * _MIB
"""In a graph, the decisions about a larger plane wait for the fill in temporary files."""
SPILLED_PIXELS = 100 * _MIB
"""Those about a plane that is larger still are not kept, but made twice."""
CACHE_BYTES = 192 * _MIB
"""For decoded planes and chunks, which the next pass or tile will need."""
BLENDING_BYTES = 96 * _MIB
"""What the cache leaves to a blend that combines planes, for its sums."""
LARGE_CACHE_BYTES = 320 * _MIB
"""The cache grows up to this for large planes, whose working arrays are large anyway."""
REDUCED_BYTES, REDUCED_PLANES = 64 * _MIB, {"fine": 8, "coarse": 4, "colours": 2}
"""For each kind of reduced copy of a stack, while its motion and exposure are found: at most this
much, and at most what so many grey planes take. Fusing takes more, so the peak stays as it is."""
SLAB_BYTES = 128 * _MIB
"""For the planes that one stored chunk spans."""
LAYER_BYTES = 512 * _MIB
"""The cache for layers, which the next stroke or click will read again."""
RESULT_BYTES = 256 * _MIB
"""A larger result goes to its files block by block."""
BROWSED_BYTES = 1024 * _MIB
"""For the fused time points of a series that is browsed in napari."""
STAGE_BYTES = 1024 * _MIB
"""A larger stage is shown in napari from a temporary file."""
