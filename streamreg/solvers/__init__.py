"""Pure functions from sums to coefficients, and update rules. No I/O, no dask."""
