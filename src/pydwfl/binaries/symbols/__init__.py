"""Names an address in a file: its function, inlined calls and line."""
