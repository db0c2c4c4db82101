"""Writing tables, as parquet or zarr: converted sources and predictions."""
