"""Turn what the user gave into small picklable partitions that yield bounded batches."""
