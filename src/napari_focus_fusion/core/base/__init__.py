"""What every part of the core stands on: errors, windows, runs and compiled kernels."""
