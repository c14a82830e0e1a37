"""TIFF in its dialects: plain, ImageJ, OME, LSM, MetaMorph and Micro-Manager."""
