"""Where the fields of a sample record lie."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from pydwfl.native import ffi, lib

if TYPE_CHECKING:
    from pydwfl.native._core import pd_fields, pd_layout


class Field:
    """A field of a sample, numbered as its bit in `perf_event_attr.sample_type`."""

    IP: Final = lib.PD_FIELD_IP
    TID: Final = lib.PD_FIELD_TID
    TIME: Final = lib.PD_FIELD_TIME
    ADDR: Final = lib.PD_FIELD_ADDR
    READ: Final = lib.PD_FIELD_READ
    CALLCHAIN: Final = lib.PD_FIELD_CALLCHAIN
    ID: Final = lib.PD_FIELD_ID
    CPU: Final = lib.PD_FIELD_CPU
    PERIOD: Final = lib.PD_FIELD_PERIOD
    STREAM_ID: Final = lib.PD_FIELD_STREAM_ID
    RAW: Final = lib.PD_FIELD_RAW
    BRANCH_STACK: Final = lib.PD_FIELD_BRANCH_STACK
    REGS_USER: Final = lib.PD_FIELD_REGS_USER
    STACK_USER: Final = lib.PD_FIELD_STACK_USER
    WEIGHT: Final = lib.PD_FIELD_WEIGHT
    DATA_SRC: Final = lib.PD_FIELD_DATA_SRC
    IDENTIFIER: Final = lib.PD_FIELD_IDENTIFIER
    TRANSACTION: Final = lib.PD_FIELD_TRANSACTION
    REGS_INTR: Final = lib.PD_FIELD_REGS_INTR
    PHYS_ADDR: Final = lib.PD_FIELD_PHYS_ADDR
    AUX: Final = lib.PD_FIELD_AUX
    CGROUP: Final = lib.PD_FIELD_CGROUP
    DATA_PAGE_SIZE: Final = lib.PD_FIELD_DATA_PAGE_SIZE
    CODE_PAGE_SIZE: Final = lib.PD_FIELD_CODE_PAGE_SIZE
    WEIGHT_STRUCT: Final = lib.PD_FIELD_WEIGHT_STRUCT


def new_layout() -> pd_layout:
    """An empty description of an event's records, for the caller to fill in."""
    return ffi.new("pd_layout *")


def gets_chain(layout: pd_layout) -> bool:
    """Whether a copy of the event's samples has their unwound chains."""
    return lib.pd_gets_chain(layout)


def field_offsets(layout: pd_layout, is_swapped: bool, record: bytes) -> pd_fields | None:
    """The `start` and `end` of each `Field` in a sample record, or None if they do not fit in it."""
    fields = ffi.new("pd_fields *")
    return fields if lib.pd_locate_fields(layout, is_swapped, record, len(record), fields) else None
