"""Functions generated at run time, from perf maps and jitdumps."""
