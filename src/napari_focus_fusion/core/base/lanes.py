"""Sixteen float32 values that numba kernels treat as one number.

numba vectorises simple loops, but cannot keep a tile of sums in registers, which a fast matrix
product needs. This type is LLVM's ``<16 x float>``: one AVX-512 register, two of AVX2 or four
of NEON. It has ``+``, ``-`` and ``*`` and the functions below, inside kernels only. Every lane
is rounded alike, so a value does not depend on its place.

The functions are defined in `compiled/intrinsics.py`, which only the compiler needs.
"""

from typing import Any

from .compiled.native import LANES as LANES
from .jit import Intrinsic

load: Any = Intrinsic("load")
store: Any = Intrinsic("store")
splat: Any = Intrinsic("splat")
multiply_add: Any = Intrinsic("multiply_add")
minimum: Any = Intrinsic("minimum")
maximum: Any = Intrinsic("maximum")
evens: Any = Intrinsic("evens")
odds: Any = Intrinsic("odds")
first_pairs: Any = Intrinsic("first_pairs")
last_pairs: Any = Intrinsic("last_pairs")
from_second: Any = Intrinsic("from_second")
from_last: Any = Intrinsic("from_last")
