"""Reproduce both papers' tables, and write them to docs/reproduction.md.

Usage: ``python benchmarks/reproduce.py DATA_FOLDER``. That page says what the folder holds.
"""

import sys
from pathlib import Path

import reproduce_cnnsr
import reproduce_ndcnp

from napari_focus_fusion.core.base.atomic import whole_file

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reproduction.md"
DATA_SETS = ("lytro", "lytro-jpeg", "mffw", "grey")

TEMPLATE = """\
# Reproducing the papers

This page compares our results with the tables of the CNNSR and ND-CNPFuse papers.
`python benchmarks/reproduce.py DATA_FOLDER` writes it, in about 8 minutes of CPU time.
[metrics.md](metrics.md#published-metrics) defines the scores.

## The data

The pairs belong to their authors and are not part of this project. Put each set in a folder
under `DATA_FOLDER/pairs`, and name its files `01_a`, `01_b`, `02_a` and so on, keeping their
format and extension. The authors of the Lytro set ask to be cited.

| Folder | Content | Credit | Where |
|---|---|---|---|
| `lytro` | 20 colour pairs, lossless | Nejati, Samavi and Shirani, 2015 | {mfif} |
| `grey` | 10 classic grey pairs | Collected by Liu et al., 2020 | {mfif} |
| `lytro-jpeg` | The Lytro pairs as JPEG, as ND-CNPFuse used them | As for `lytro` | {ndcnp} |
| `mffw` | 13 colour pairs with strong defocus spread | Xu et al., 2020 | {ndcnp} |

## CNNSR

We reproduce the paper's scores on Lytro. We do not find that the Laplacian term clearly helps at
the paper's α₂, or that the number of atoms is independent of λ₂.
[cnnsr.md](cnnsr.md#which-claims-hold) goes through each claim and each departure.

{cnnsr_tables}
## ND-CNPFuse

Our reconstruction comes close to the authors' scores, except for SSIM. Coupled neurons do no
better here than LIF neurons, or than the Laplacian with no neurons.
[ndcnp.md](ndcnp.md#which-claims-hold) goes through each claim and each departure.

An infinite PSNR marks a failure, in which the result for some pair is simply one of its sources.

{ndcnp_tables}"""


def page(cnnsr_tables, ndcnp_tables):
    return TEMPLATE.format(
        mfif="[yuliu316316/MFIF](https://github.com/yuliu316316/MFIF)",
        ndcnp="[MorvanLi/ND-CNPFuse](https://github.com/MorvanLi/ND-CNPFuse)",
        cnnsr_tables=cnnsr_tables,
        ndcnp_tables=ndcnp_tables,
    )


def main(data_folder):
    for name in DATA_SETS:  # A missing set should fail now, and not minutes later.
        reproduce_cnnsr.read_pairs(Path(data_folder) / "pairs" / name)
    text = page(reproduce_cnnsr.tables(data_folder), reproduce_ndcnp.tables(data_folder))
    with whole_file(PAGE, overwrite=True) as draft:
        draft.write_text(text, encoding="utf-8")
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
