"""Stops threads, and copies their registers and stacks."""
