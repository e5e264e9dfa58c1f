"""Measurements of mklfeat against its peers. Run each with ``python -m benchmarks.NAME``."""
