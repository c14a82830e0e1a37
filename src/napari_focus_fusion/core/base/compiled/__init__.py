"""Behind `jit.py` and `lanes.py`: compiling with numba, and running the result without it."""
