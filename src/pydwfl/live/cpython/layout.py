"""Where each version of CPython keeps what we read. The tests hold all of it against the headers."""

from collections.abc import Mapping

OLDEST, FIRST_WITH_DEBUG_OFFSETS = 9, 13
COOKIE = b"xdebugpy"
DEBUG_OFFSETS_BYTES = 2048
"""More than any version's `_Py_DebugOffsets` has."""

# For 3.9, 3.10, 3.11 and 3.12, with 64-bit words and then 32-bit ones. 0 also means "no such field".
_OFFSETS = {
    "runtime_interpreters": ((32, 32, 40, 40), (28, 28, 28, 28)),
    "runtime_gil": ((352, 352, 360, 0), (200, 200, 200, 0)),
    "interpreter_next": ((0, 0, 0, 0), (0, 0, 0, 0)),
    "interpreter_threads": ((8, 8, 16, 72), (4, 4, 16, 64)),
    "interpreter_gil": ((0, 0, 0, 384), (0, 0, 0, 248)),
    "interpreter_modules": ((856, 856, 888, 944), (476, 472, 504, 544)),
    "gil_holder": ((8, 8, 8, 8), (4, 4, 4, 4)),
    "gil_locked": ((16, 16, 16, 16), (8, 8, 8, 8)),
    "thread_next": ((8, 8, 8, 8), (4, 4, 4, 4)),
    "thread_interpreter": ((16, 16, 16, 16), (8, 8, 8, 8)),
    "thread_ident": ((176, 176, 152, 136), (96, 96, 88, 80)),
    "thread_tid": ((0, 0, 160, 144), (0, 0, 92, 84)),
    "thread_frame": ((24, 24, 0, 0), (12, 12, 0, 0)),
    "thread_cframe": ((0, 48, 56, 56), (0, 32, 40, 40)),
    "thread_stack_top": ((0, 0, 304, 240), (0, 0, 176, 140)),
    "cframe_frame": ((0, 0, 8, 0), (0, 0, 4, 0)),
    "cframe_previous": ((0, 8, 16, 8), (0, 4, 8, 4)),
    "frame_previous": ((24, 24, 48, 8), (12, 12, 24, 4)),
    "frame_code": ((32, 32, 32, 0), (16, 16, 16, 0)),
    "frame_position": ((104, 96, 56, 56), (52, 52, 28, 28)),
    "frame_entry": ((72, 80, 68, 70), (36, 40, 36, 38)),
    "frame_tlbc": ((0, 0, 0, 0), (0, 0, 0, 0)),
    "code_name": ((112, 112, 128, 128), (68, 68, 88, 88)),
    "code_file": ((104, 104, 112, 112), (64, 64, 80, 80)),
    "code_lines": ((120, 120, 136, 136), (72, 72, 92, 92)),
    "code_first_line": ((40, 40, 72, 68), (32, 32, 48, 44)),
    "code_instructions": ((48, 48, 184, 192), (36, 36, 116, 124)),
    "code_tlbc": ((0, 0, 0, 0), (0, 0, 0, 0)),
    "object_type": ((8, 8, 8, 8), (4, 4, 4, 4)),
    "object_size": ((16, 16, 16, 16), (8, 8, 8, 8)),
    "type_basic_size": ((32, 32, 32, 32), (16, 16, 16, 16)),
    "type_flags": ((168, 168, 168, 168), (84, 84, 84, 84)),
    "type_dict_offset": ((288, 288, 288, 288), (144, 144, 144, 144)),
    "type_shared_keys": ((864, 872, 872, 880), (432, 436, 436, 440)),
    "bytes_data": ((32, 32, 32, 32), (16, 16, 16, 16)),
    "str_state": ((32, 32, 32, 32), (16, 16, 16, 16)),
    "str_ascii_data": ((48, 48, 48, 40), (24, 24, 24, 20)),
    "str_data": ((72, 72, 72, 56), (36, 36, 36, 28)),
    "dict_keys": ((32, 32, 32, 32), (24, 24, 24, 24)),
}
# The differences where a 64-bit integer is aligned to only 4 bytes.
_TIGHTLY_ALIGNED = {
    "runtime_interpreters": (24, 24, 28, 28),
    "runtime_gil": (188, 188, 192, 0),
    "interpreter_threads": (4, 4, 12, 60),
    "interpreter_gil": (0, 0, 0, 240),
    "interpreter_modules": (472, 468, 492, 532),
    "dict_keys": (20, 20, 20, 20),
}

# `_Py_DebugOffsets` is an array of 64-bit numbers with no names, in an order that each version changes. These
# are its groups, as far as we need them. "+14" marks a member that 3.14 added. A group starts with the size
# of its struct, except for those with a "-".
_DEBUG_OFFSETS = {
    "-header": "cookie version free_threaded",
    "runtime": "finalizing interpreters",
    "interpreter": "id next threads main+14 gc modules sysdict builtins gil gil_state gil_enabled gil_locked "
    "gil_holder code_generation+14 tlbc_generation+14",
    "thread": "previous next interpreter frame base_frame+15 profiled_frame+15 profiled_count+15 ident tid "
    "stack_chunk status holds_gil+15 gil_requested+15 exception+15 exception_state+15",
    "-exception": "value+15",
    "frame": "previous code position locals entry stack_pointer+14 tlbc+14",
    "code": "file short_name name lines first_line arguments local_names local_kinds instructions tlbc+14",
    "object": "type",
    "type": "name repr flags basic_size+15 dict_offset+15",
    "-heap_type": "size+15 shared_keys+15",
    "tuple": "items length",
    "list": "items length",
    "-set": "size+14 used+14 table+14 mask+14",
    "dict": "keys values",
    "float": "value",
    "int": "tag digits",
    "bytes": "length data",
    "str": "state length ascii_data",
}


def fixed_offsets(minor: int, word_size: int, int64_alignment: int) -> dict[str, int]:
    """For a version before 3.13."""
    rows = {name: by_width[word_size == 4] for name, by_width in _OFFSETS.items()}
    if int64_alignment == 4:
        rows |= _TIGHTLY_ALIGNED
    return {name: row[minor - OLDEST] for name, row in rows.items()}


def published_offsets(minor: int, word_size: int, numbers: list[int]) -> dict[str, int] | None:
    """From the numbers in `_Py_DebugOffsets`; None if they are not in an order that we know."""
    found = dict(zip(_published_names(minor), numbers, strict=False))
    if len(numbers) * 8 < DEBUG_OFFSETS_BYTES or not _is_consistent(found, word_size):
        return None
    derived = {
        "gil_holder": found["interpreter_gil_holder"] - found["interpreter_gil_state"],
        "gil_locked": found["interpreter_gil_locked"] - found["interpreter_gil_state"],
        "thread_stack_top": found["thread_stack_chunk"] + word_size,
        "str_data": found["str_size"] - word_size,
        "type_basic_size": found["type_name"] + word_size,
        "type_dict_offset": found["type_flags"] + 15 * word_size,
        "type_shared_keys": found["type_size"] + 58 * word_size,
    }
    known = (
        derived
        | found
        | {"type_shared_keys": found.get("heap_type_shared_keys", derived["type_shared_keys"])}
    )
    offsets = {name: known.get(name, 0) for name in _OFFSETS}
    return offsets if all(0 <= offset < 1 << 32 for offset in offsets.values()) else None


def _published_names(minor: int) -> list[str]:
    names = []
    for group, members in _DEBUG_OFFSETS.items():
        for member in members.split() if group.startswith("-") else ["size", *members.split()]:
            name, _, since = member.partition("+")
            if minor >= int(since or 0):
                names.append(f"{group.lstrip('-')}_{name}")
    return names


def _is_consistent(found: Mapping[str, int], word_size: int) -> bool:
    """A member added in a version that we do not know shifts all that follow, and then these do not hold."""
    header = found["object_size"]
    return (
        found["object_type"] + word_size == header
        and found["tuple_length"] == found["bytes_length"] == found["str_length"] == header
        and found["thread_next"] + word_size == found["thread_interpreter"]
        and found["code_file"] + 3 * word_size == found["code_lines"]
    )
