"""The stacks on which quality is measured, and what other stackers make of them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from peers import run_peer
from simulation import simulate

import napari_focus_fusion as ff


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
        error = np.mean((image.astype(float) - self.truth) ** 2)
        return 10 * np.log10(float(peak) ** 2 / error) if error else np.inf

    def faults(self, image: np.ndarray) -> str:
        """False edges, halos and blurred area."""
        scores = ff.evaluate(self.stack, image, metrics=["false_edges", "halos", "blurred_area"])
        return "/".join(f"{score:.1f}" for score in scores.values())


@dataclass(frozen=True)
class Cases:
    """Makes cases and the peers' pictures, and keeps them in the folder `cache`."""

    peers: Path | None
    data: Path | None
    cache: Path

    def simulated(self, scene: str, seed: int) -> Case:
        """A scene of the simulator."""

        def record() -> dict:
            return {k: v for k, v in vars(simulate(scene, seed=seed)).items() if k != "axes"}

        return Case(f"{scene}_{seed}", **self._kept(f"{scene}_{seed}", record))

    def real(self, name: str) -> Case:
        """A stack of ``DATA/real`` or ``DATA/simulated``."""
        (path,) = self.data.glob(f"*/{name}.tif")
        files = (path.with_stem(name + end) for end in ("", "_truth", "_height"))
        stack, truth, height = (tifffile.imread(file) if file.exists() else None for file in files)
        return Case(name, stack, truth, height, None if height is None else np.isfinite(height))

    def picture(self, case: Case, peer: str) -> np.ndarray:
        """A peer's fusion, in the stack's units."""

        def fuse() -> dict:
            return {"image": run_peer(peer, self.peers, case.stack).astype(np.float32)}

        return self._kept(f"{case.name}.{peer}", fuse)["image"]

    def _kept(self, name: str, make: Callable[[], dict]) -> dict:
        file = self.cache / f"{name}.npz"
        if not file.exists():
            np.savez(unfinished := self.cache / f"{name}.part.npz", **make())
            unfinished.replace(file)
        with np.load(file) as arrays:
            return dict(arrays)
