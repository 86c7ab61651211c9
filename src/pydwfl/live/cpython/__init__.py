"""Python frames from a CPython interpreter, in a running process or in a core."""
