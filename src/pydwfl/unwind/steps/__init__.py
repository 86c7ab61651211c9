"""A file for each kind of step from a frame to its caller, and the views of code that they are given."""
