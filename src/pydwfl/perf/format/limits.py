"""How much a recording may ask of us. Each limit is far above real use; docs/perf-data.md lists them."""

from pydwfl.errors import InputError

MOST_EVENTS = 16_384
MOST_EVENT_IDS = 2_097_152
LARGEST_ATTR = 4096
MOST_METADATA_BYTES = 256 << 20
MOST_METADATA_ENTRIES = 1_048_576
MOST_FILLER_BYTES = 128 << 20
MOST_DATA_FILES = 8192
MOST_WRAPPERS = 2
MOST_EXPANSION = 8192
FREE_EXPANSION_BYTES = 256 << 20


class UnusableError(InputError):
    """Says why a recording cannot be read. The stream puts the recording's name before the message."""


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnusableError(f"has {count:,} {what}, over the limit of {limit:,}; it is probably corrupt")


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > FREE_EXPANSION_BYTES + MOST_EXPANSION * packed:
        raise UnusableError(
            f"unpacks to over {MOST_EXPANSION:,} times its size, which is the limit; it is probably corrupt"
        )
