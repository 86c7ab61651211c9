"""Finds the very file that was mapped, and its debug files."""
