"""A file for each kind of step from a frame to its caller."""
