"""Reads an ELF file's headers, notes, sections and symbol tables."""
