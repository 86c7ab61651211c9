"""The output formats: a file for each, registered in formats.py."""
