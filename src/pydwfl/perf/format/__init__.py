"""The bytes and records of a perf.data."""
