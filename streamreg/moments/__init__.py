"""The mergeable sums and their kernel. No I/O."""
