"""Passes over the data: each joins a source, a design, the engine and a fold."""
