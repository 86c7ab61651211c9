"""Helpers around libdwfl and libelf, and guards against input that they cannot survive."""
