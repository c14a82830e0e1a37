"""Fuse a focal stack into one sharp image, with maps of where each pixel came from."""

from importlib import import_module
from typing import TYPE_CHECKING

from .core.base.errors import FusionError, FusionWarning
from .core.version import __version__

if TYPE_CHECKING:
    from .core.api import compose, fuse
    from .core.methods.cnnsr.method import CNNSR
    from .core.methods.ndcnp.method import NDCNP
    from .core.metrics import evaluate
    from .core.result import FusionResult
    from .core.sparse.dictionary import Dictionary
    from .core.sparse.learning import train_dictionary
    from .io.reading import read_stack
    from .io.writing import write_result
    from .widgets.console import fuse_layer

__all__ = [
    "CNNSR",
    "NDCNP",
    "Dictionary",
    "FusionError",
    "FusionResult",
    "FusionWarning",
    "__version__",
    "compose",
    "evaluate",
    "fuse",
    "fuse_layer",
    "read_stack",
    "train_dictionary",
    "write_result",
]

# Names load on first use, because start-up counts in every command-line run.
_MODULE_OF = {
    "CNNSR": ".core.methods.cnnsr.method",
    "NDCNP": ".core.methods.ndcnp.method",
    "Dictionary": ".core.sparse.dictionary",
    "FusionResult": ".core.result",
    "compose": ".core.api",
    "evaluate": ".core.metrics",
    "fuse": ".core.api",
    "fuse_layer": ".widgets.console",
    "read_stack": ".io.reading",
    "train_dictionary": ".core.sparse.learning",
    "write_result": ".io.writing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
