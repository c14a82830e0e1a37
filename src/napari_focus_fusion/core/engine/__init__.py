"""The order of the steps, and running them at once or as a dask graph."""
