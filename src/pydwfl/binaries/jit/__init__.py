"""Functions generated at run time, from perf maps and jitdumps."""

import re


def is_jitdump(path: str) -> bool:
    """A JIT announces its dump by mapping it as if it were code."""
    return path.endswith(".dump") and re.search(r"/jit-\d+\.dump$", path) is not None
