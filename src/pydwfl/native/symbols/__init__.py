"""Indexes of symbols, inlined calls and lines."""
