"""The stacks on which quality is measured, and what other stackers make of them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from peers import run_peer
from simulation import simulate

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.stack.warp import warp_window

# The strengths of the denoiser that are tried, as parts of the picture's RMS error.
_STRENGTHS = (0.25, 0.5, 0.75, 1.1)


@dataclass(frozen=True)
class Case:
    """A stack, and as much of a `Scene`'s truth as is known."""

    name: str
    stack: np.ndarray
    truth: np.ndarray | None = None
    height: np.ndarray | None = None
    specimen: np.ndarray | None = None

    def psnr(self, image: np.ndarray) -> float:
        """In dB over 255 for an 8-bit stack, and otherwise over the truth's range."""
        peak = 255 if self.stack.dtype == np.uint8 else np.ptp(self.truth)
        return 10 * np.log10(float(peak) ** 2 / np.mean((image.astype(float) - self.truth) ** 2))

    def edge_scores(self, image: np.ndarray) -> list[float]:
        """False edges, and detail kept."""
        return list(ff.evaluate(self.stack, image, metrics=["false_edges", "detail_kept"]).values())


@dataclass(frozen=True)
class Cases:
    """Makes cases and the peers' pictures, and keeps them in the folder `cache`."""

    peers: Path
    data: Path | None
    cache: Path

    def simulated(self, scene: str, seed: int) -> Case:
        """A scene of the simulator."""

        def record() -> dict:
            return {k: v for k, v in vars(simulate(scene, seed=seed)).items() if k != "axes"}

        return Case(f"{scene}_{seed}", **self._kept(f"{scene}_{seed}", record))

    def real(self, name: str) -> Case:
        """A stack of ``DATA/real``, or `pcb` aligned."""
        if name == "pcb":
            return Case(name, **self._kept(name, lambda: {"stack": self._aligned(name)}))
        files = (self.data / "real" / f"{name}{end}.tif" for end in ("", "_truth", "_height"))
        stack, truth, height = (tifffile.imread(file) if file.exists() else None for file in files)
        return Case(name, stack, truth, height, np.ones(stack.shape[1:3], bool))

    def picture(self, case: Case, peer: str) -> np.ndarray:
        """A peer's fusion, in the stack's units."""

        def fuse() -> dict:
            return {"image": run_peer(peer, self.peers, case.stack).astype(np.float32)}

        return self._kept(f"{case.name}.{peer}", fuse)["image"]

    def edge_scores(self, case: Case, peer: str) -> list[float]:
        """The `Case.edge_scores` of a peer's picture."""

        def score() -> dict:
            return {"scores": case.edge_scores(self.picture(case, peer))}

        return list(self._kept(f"{case.name}.{peer}.edges", score)["scores"])

    def denoised(self, case: Case, peer: str) -> np.ndarray:
        """A peer's picture after non-local means, as strong as suits the truth best."""
        from skimage.restoration import denoise_nl_means

        def denoise() -> dict:
            image = self.picture(case, peer)
            error = np.sqrt(np.mean((image - case.truth) ** 2))
            colours = -1 if image.ndim == 3 else None
            tries = [
                denoise_nl_means(
                    image, 5, 6, h=part * error, sigma=part * error, channel_axis=colours
                )
                for part in _STRENGTHS
            ]
            return {"image": max([image, *tries], key=case.psnr)}

        return self._kept(f"{case.name}.{peer}.denoised", denoise)["image"]

    def _aligned(self, name: str) -> np.ndarray:
        """A stack after our alignment, so that every stacker gets the same planes."""
        stack = np.asarray(ff.read_stack(self.data / "stacks" / name))
        whole = Window.whole(stack.shape[1:3])

        def moved(plane: np.ndarray, transform: np.ndarray) -> np.ndarray:
            return warp_window(lambda part: plane[part.slices], transform, whole, whole.shape)[0]

        return np.array(list(map(moved, stack, ff.fuse(stack, align="similarity").transforms)))

    def _kept(self, name: str, make: Callable[[], dict]) -> dict:
        file = self.cache / f"{name}.npz"
        if not file.exists():
            np.savez(unfinished := self.cache / f"{name}.part.npz", **make())
            unfinished.replace(file)
        with np.load(file) as arrays:
            return dict(arrays)
