"""The names in `threading`, which are `sys.modules["threading"]._active[ident]._name`.

They are read while the threads run, so a name may be missed, but each object's type is checked.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress

from pydwfl.model import struct_format
from pydwfl.native.cpython import Reader, UnreadableError

_INLINE_VALUES, _MANAGED_DICT, _DICT_TYPE = 1 << 2, 1 << 4, 1 << 29  # in tp_flags
_MOST_ENTRIES = 1 << 16


def python_thread_names(reader: Reader) -> dict[int, str]:
    """By thread id."""
    objects, states = _Objects(reader), reader.thread_states()
    # A dict keeps each key's hash, and an int's hash is its remainder by this prime.
    modulus = (1 << 61 if reader.layout.word_size == 8 else 1 << 31) - 1
    our_tids = {own: tid for tid, own in reader.own_tids.items()}
    tids = {state.ident % modulus: our_tids[state.tid] for state in states if state.tid in our_tids}
    names = {}
    for interpreter in dict.fromkeys(state.interpreter for state in states):
        with suppress(UnreadableError):
            for ident_hash, _, thread in objects.active_threads(interpreter):
                if ident_hash in tids and (name := reader.text_of(objects.attribute(thread, "_name"))):
                    names[tids[ident_hash]] = name
    return names


class _Objects:
    """Addresses stand for objects, and 0 for none."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._minor, self._is_free_threaded, self._word, _, self._offsets = reader.layout

    def active_threads(self, interpreter: int) -> Iterator[tuple[int, int, int]]:
        module = self._value(self._items(self._field(interpreter, "interpreter_modules")), "threading")
        return self._items(self.attribute(module, "_active"))

    def attribute(self, instance: int, name: str) -> int:
        return self._value(self._attributes(instance), name)

    def _attributes(self, instance: int) -> Iterator[tuple[int, int, int]]:
        kind, word = self._field(instance, "object_type"), self._word
        flags = self._field(kind, "type_flags")
        if self._minor < 11 or not flags & _MANAGED_DICT:
            return self._items(self._reader.integer(instance + self._field(kind, "type_dict_offset")))
        # Such an object has a dict only once one is asked for, and until then shares the keys of its class.
        managed = self._reader.integer(instance - (1 if self._is_free_threaded else 3) * word)
        if self._minor == 11:
            values = self._reader.integer(instance - 4 * word)
        elif self._minor == 12:
            values = managed + 1 if managed & 1 else 0
        else:
            is_inline = flags & _INLINE_VALUES and not managed
            values = instance + self._field(kind, "type_basic_size") if is_inline else 0
        return (
            self._entries(self._field(kind, "type_shared_keys"), values) if values else self._items(managed)
        )

    def _value(self, items: Iterator[tuple[int, int, int]], name: str) -> int:
        return next((value for _, key, value in items if self._reader.text_of(key) == name), 0)

    def _items(self, mapping: int) -> Iterator[tuple[int, int, int]]:
        if not self._field(self._field(mapping, "object_type"), "type_flags") & _DICT_TYPE:
            raise UnreadableError
        keys = mapping + self._offsets["dict_keys"]
        return self._entries(self._reader.integer(keys), self._reader.integer(keys + self._word))

    def _entries(self, keys: int, values: int) -> Iterator[tuple[int, int, int]]:
        """The hash (0 if it is not kept), key and value of each entry of a `PyDictKeysObject`."""
        integer, word = self._reader.integer, self._word
        if self._minor < 11:
            slots = integer(keys + word)
            index_bytes = slots * (1 if slots <= 0xFF else 2 if slots <= 0xFFFF else 4)
            indexes, has_hashes = keys + 5 * word, True
        else:
            _, log_index_bytes, key_kind = self._reader.read(keys + word, 3)
            indexes, index_bytes, has_hashes = keys + 3 * word + 8, 1 << log_index_bytes, key_kind == 0
        count = min(integer(indexes - word), _MOST_ENTRIES)
        entry = struct.Struct(struct_format("W" * (2 + has_hashes), self._reader.layout.byte_order, word))
        first_value = values + (word if self._minor >= 13 else 0)
        for n, row in enumerate(
            entry.iter_unpack(self._reader.read(indexes + index_bytes, count * entry.size))
        ):
            value = integer(first_value + n * word) if values else row[-1]
            if row[-2] and value:
                yield row[0] if has_hashes else 0, row[-2], value

    def _field(self, address: int, name: str) -> int:
        return self._reader.integer(address + self._offsets[name])
