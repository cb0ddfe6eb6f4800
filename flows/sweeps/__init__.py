"""Grids of runs: in this process, or on a Prefect work pool."""
