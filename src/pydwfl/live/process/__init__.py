"""A running process as a source of stacks."""
