"""Fuse a focal stack into one sharp image, with maps of where each pixel came from."""

import lazy_loader

# The names in __init__.pyi load on first use, because start-up counts in every command.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
