"""The parts of the CSV format: its bytes, its layout, its cells, and DuckDB, which reads it."""
