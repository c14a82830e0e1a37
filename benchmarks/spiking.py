"""Time the tuned spiking kernels against the readable neurons.

Usage: ``python benchmarks/spiking.py``. Prints Markdown, and exits with 1 if a kernel is less than
5 times as fast, or if more than one count in a thousand differs.
"""

import sys
from functools import partial

import numpy as np
from measuring import print_table, timed
from skimage import data

import napari_focus_fusion as ff
from napari_focus_fusion.core.base.run import Run
from napari_focus_fusion.core.base.window import Window
from napari_focus_fusion.core.methods.ndcnp.network import modified_laplacian
from napari_focus_fusion.core.methods.ndcnp.neurons import LeakyNeurons, count_coupled, count_leaky
from napari_focus_fusion.core.stack.planes import GreyStack

MIN_SPEEDUP = 5
MAX_DIFFERING = 1e-3


def counted(count, repeats):
    """The counts, and the least CPU time of several runs in ms per megapixel."""
    counts = count()
    return counts, min(timed(count).cpu for _ in range(repeats)) * 1e9 / counts.size


def main(run):
    grey = np.tile((data.camera() / 255).astype(np.float32), (4, 4))
    network = ff.NDCNP().survey(GreyStack([grey]), run).network
    stimulus, steps = modified_laplacian(grey) * np.float32(network.gain), network.iterations
    coupled, leaky, whole = network.neurons, LeakyNeurons(), Window.whole(grey.shape)
    kernels = {
        "Coupled": (coupled, partial(count_coupled, coupled, stimulus, steps, whole, run)),
        "LIF": (leaky, partial(count_leaky, leaky, stimulus, steps, run)),
    }
    met, rows = True, []
    for name, (neurons, tuned) in kernels.items():
        expected, slow = counted(partial(neurons.count_spikes, stimulus, steps), 1)
        counts, fast = counted(tuned, 5)
        differing = np.mean(counts != expected)
        rows.append([name, f"{slow:.0f}", f"{fast:.1f}", f"{slow / fast:.0f}", f"{differing:.4%}"])
        met &= slow / fast >= MIN_SPEEDUP and differing <= MAX_DIFFERING
    header = ["Neuron", "Readable, ms/MP", "Tuned, ms/MP", "Speed-up", "Counts that differ"]
    print_table(header, rows)
    return met


if __name__ == "__main__":
    with Run(1) as run:
        if not main(run):
            sys.exit("Missed the speed-up or the agreement.")
