"""Cached steps, each run as a Prefect task, with their store and reports. It is internal: the public API is `mansu`."""
