"""Reading a perf.data's records in time order, and the loop that turns its samples into stacks."""
