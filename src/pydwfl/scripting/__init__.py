"""Runs the Python scripts that are written for `perf script -s`."""
