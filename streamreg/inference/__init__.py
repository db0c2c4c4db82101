"""Covariances, tests and fit statistics. No I/O, no dask."""
