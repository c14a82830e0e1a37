"""Running a fusion: `job.py` says what, `pipeline.py` how, and `eager.py` or `graph.py` when."""
