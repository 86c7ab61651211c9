"""A core file as a source of stacks."""
