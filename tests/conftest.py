import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from support.frames import Library

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.pop("DEBUGINFOD_URLS", None)

# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module")
def x86(tmp_path_factory):
    return Library("x86_64", tmp_path_factory.mktemp("frames"))
