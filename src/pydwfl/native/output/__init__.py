"""Writes text from templates."""
