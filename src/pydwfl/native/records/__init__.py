"""A perf.data's records in time order, and the loop over its samples."""
