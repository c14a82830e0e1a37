"""Remake the README's before and after, from simulated stacks.

PYTHONPATH=benchmarks python docs/make_comparison.py
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from simulation import simulate

import napari_focus_fusion as ff

# The title and the blend of each scene.
SCENES = {
    "tissue": ("Stained section", "smooth"),
    "widefield": ("Widefield fluorescence", "layers"),
}

if __name__ == "__main__":
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    panels = iter(figure.subplots(1, 2 * len(SCENES)))
    for name, (title, blend) in SCENES.items():
        stack = simulate(name, seed=3, size=320).stack
        fused = ff.fuse(stack, blend=blend).image
        low, high = np.percentile(fused, (0.5, 99.7))
        shown = len(stack) // 4
        pictures = {f"{title}: 1 plane of {len(stack)}": stack[shown], f"Fused ({blend})": fused}
        for caption, picture in pictures.items():
            panel = next(panels)
            panel.imshow(picture, cmap="gray", vmin=low, vmax=high)
            panel.set_title(caption, fontsize=11)
            panel.set_axis_off()
    figure.savefig(
        Path(__file__).with_name("images") / "before-after.jpg", dpi=115, pil_kwargs={"quality": 92}
    )
