"""Whole fits as jobs: planned beforehand, written to a file, or left running on a cluster."""
