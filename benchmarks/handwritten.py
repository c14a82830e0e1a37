"""Whether the parts that are written by hand pay, against the library that could replace each.

Run as ``python benchmarks/handwritten.py``. Costs are the least CPU time of several runs on one
thread, as multiples of ours.
"""

import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import tifffile
import zarr
from measuring import print_table, timed
from numba import njit
from scipy import ndimage
from skimage import data

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.simd import LANES
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.filters import gaussian_taps
from napari_focus_fusion.core.sparse.activity import _multiply

RNG = np.random.default_rng(0)


@njit
def plain_blur(image, taps):
    """The same sums as ours, in loops that numba vectorises by itself."""
    (rows, columns), reach = image.shape, taps.size // 2
    out, line = np.empty_like(image), np.empty(columns + 2 * reach, np.float32)
    middle = line[reach : reach + columns]
    for y in range(rows):
        weigh(middle, taps[reach], image[y])
        for step in range(1, reach + 1):
            above, below = image[max(y - step, 0)], image[min(y + step, rows - 1)]
            add_pair(middle, taps[reach + step], above, below)
        line[:reach], line[reach + columns :] = middle[0], middle[-1]
        weigh(out[y], taps[reach], middle)
        for step in range(1, reach + 1):
            add_pair(out[y], taps[reach + step], line[reach - step :], line[reach + step :])
    return out


@njit
def weigh(out, tap, values):
    for x in range(out.size):
        out[x] = tap * values[x]


@njit
def add_pair(out, tap, first, second):
    for x in range(out.size):
        out[x] += tap * (first[x] + second[x])


@njit(fastmath={"contract"})
def plain_multiply(matrix, columns, out):
    out[:] = 0
    for row in range(matrix.shape[0]):
        for k in range(matrix.shape[1]):
            factor = matrix[row, k]
            for lane in range(LANES):
                out[row, lane] += factor * columns[k, lane]


@njit
def blas_multiply(matrix, columns, out):
    np.dot(matrix, columns, out)


@njit
def repeat(multiply, matrix, columns, out):
    for _ in range(10_000):
        multiply(matrix, columns, out)
    return out.copy()


def compared(job, ours, **others):
    """A row for rivals that give our result, as nearly as rounding allows."""

    def least(action):
        return min(timed(action).cpu for _ in range(9))

    for other in others.values():
        np.testing.assert_allclose(other(), ours(), atol=1e-4)
    costs = (f"{name} {least(other) / least(ours):.1f}" for name, other in others.items())
    return job, ", ".join(costs)


def filters(sigma=3):
    taps, edges = gaussian_taps(sigma), {"borderType": cv2.BORDER_REPLICATE}
    for shape in [(256, 256), (1200, 1600), (2048, 2048)]:
        image = RNG.random(shape, np.float32)
        rivals = {
            "OpenCV": partial(cv2.sepFilter2D, image, -1, taps, taps, **edges),
            "plain numba": partial(plain_blur, image, taps),
            "SciPy": partial(ndimage.gaussian_filter, image, sigma, mode="nearest", truncate=2.5),
        }
        job = "A Gaussian of {} × {}".format(*shape)
        yield compared(job, partial(ff.gaussian, image, sigma), **rivals)


def products():
    arrays = [RNG.random(shape, np.float32) for shape in [(30, 64), (64, LANES), (30, LANES)]]
    ours, plain, blas = (
        partial(repeat, multiply, *arrays)
        for multiply in (_multiply, plain_multiply, blas_multiply)
    )
    yield compared("The solver's product", ours, **{"plain numba": plain, "BLAS": blas})


def tiff_windows():
    plane = np.tile(data.camera(), (4, 4)).astype(np.uint16) * 16
    stack = plane + RNG.integers(0, 16, (4, *plane.shape), np.uint16)
    windows = list(Window.whole(plane.shape).tiles(1024))

    def read(array):
        return [array[z, *window.slices] for z in range(len(stack)) for window in windows]

    layouts = {"tiles": {"tile": (256, 256)}, "strips of 8 rows": {"rowsperstrip": 8}}
    for name, layout in layouts.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "stack.tif")
            tifffile.imwrite(path, stack, photometric="minisblack", compression="zlib", **layout)
            with tifffile.imread(path, aszarr=True) as store:
                rival = {"tifffile's Zarr store": partial(read, zarr.open(store, mode="r"))}
                ours = partial(read, ff.read_stack(path, axes="ZYX"))
                yield compared(f"Windows of a TIFF in {name}", ours, **rival)


def czi_windows():
    from pylibCZIrw import czi

    plane, depth = RNG.poisson(100, (2048, 2048)).astype(np.uint16), 8

    def read(stack, side):
        return [stack[z, :side, :side] for z in range(depth)]

    def read_by_zeiss(file, side):
        return [file.read((0, 0, side, side), {"Z": z})[..., 0] for z in range(depth)]

    for name, option in {"raw": "uncompressed:", "zstd": "zstd1:PreProcess=HiLoByteUnpack"}.items():
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "stack.czi"))
            with czi.create_czi(path, compression_options=option) as file:
                for z in range(depth):
                    file.write(plane, plane={"Z": z})
            with czi.open_czi(path) as file:
                for side in (2048, 512):
                    ours, rival = (
                        partial(read, ff.read_stack(path), side),
                        partial(read_by_zeiss, file, side),
                    )
                    yield compared(f"{side} × {side} of a {name} CZI", ours, pylibCZIrw=rival)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    print_table(
        ["Job", "Costs, ours being 1"], [*filters(), *products(), *tiff_windows(), *czi_windows()]
    )
