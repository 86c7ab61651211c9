"""Just enough of perf.data to stretch or shorten a recording: a file of one event, little-endian."""

import mmap
import struct
from dataclasses import dataclass
from itertools import cycle, groupby

from pydwfl.compression import zstd_module

_EXIT, _FORK, _SAMPLE, _MMAP2, _ATTR, _FINISHED_ROUND, _FEATURE = 4, 7, 9, 10, 64, 68, 80
_BEFORE_TIME = 1 << 16 | 1 << 0 | 1 << 1  # IDENTIFIER, IP, TID
_BEFORE_CHAIN = _BEFORE_TIME | 1 << 2 | 1 << 3 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 9  # TIME ... STREAM_ID
_TRAILER_AFTER_TIME = 1 << 6 | 1 << 9 | 1 << 7 | 1 << 16  # ID, STREAM_ID, CPU, IDENTIFIER
_PIPED_FEATURES = 4, 6, 12  # the kernel's release, the CPU, event names
_COMPRESSED, _MOST_PACKED = 81, 65_526
_DATA_SIZE_OFFSET = 48
_HEADER = struct.Struct("<IHH")
_WORD = struct.Struct("<Q")


def _record(kind, body=b""):
    body += bytes(-len(body) % 8)
    return _HEADER.pack(kind, 0, _HEADER.size + len(body)) + body


@dataclass(frozen=True)
class UserState:
    registers: tuple
    stack: bytes


class PerfFile:
    def __init__(self, path):
        with open(path, "rb") as file:
            self._bytes = data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        attr_size, attr_offset, _, self.data_start, data_size = struct.unpack_from("<5Q", data, 16)
        self.data_end = self.data_start + data_size
        self._attr = data[attr_offset : attr_offset + attr_size - 16]
        self._feature_bits = int.from_bytes(data[72:104], "little")
        (sample_type,) = _WORD.unpack_from(self._attr, 24)
        (self.register_mask,) = _WORD.unpack_from(self._attr, 80)
        self._time_offset = _HEADER.size + 8 * (sample_type & _BEFORE_TIME).bit_count()
        self._trailer_rest = 8 * (sample_type & _TRAILER_AFTER_TIME).bit_count()
        self.chain_offset = _HEADER.size + 8 * (sample_type & _BEFORE_CHAIN).bit_count()

    def count_samples(self):
        return sum(1 for _ in self._records(_SAMPLE))

    def code_mappings(self):
        """The start, end, file offset and path of each executable mapping."""
        for _, record in self._records(_MMAP2):
            start, length, offset, protection = struct.unpack_from("<3Q24xI", record, 16)
            if protection & mmap.PROT_EXEC:
                yield start, start + length, offset, record[72:].partition(b"\0")[0].decode()

    def user_state(self, time):
        """The registers and stack copy of the sample taken at `time`."""
        record = next(record for _, record in self._records(_SAMPLE) if self._time(record) == time)
        (chain_length,) = _WORD.unpack_from(record, self.chain_offset)
        start = self.chain_offset + 8 * (chain_length + 2)
        count = self.register_mask.bit_count()
        *registers, size = struct.unpack_from(f"<{count + 1}Q", record, start)
        start += 8 * (count + 1)
        (valid_size,) = _WORD.unpack_from(record, start + size)
        return UserState(tuple(registers), record[start : start + valid_size])

    def write_repeated(self, path, times):
        """Writes a file in which the same processes go on to give all their samples `times` times."""
        self._write(path, self._repeated(times))

    def write_in_threads(self, path, tids):
        """Writes a file in which new threads take the samples in turn. It must be of one process."""
        self._write(path, self._in_threads(tids))

    def write_compressed(self, path, stream_path):
        """Writes what `perf record -z` would have, and the zstd stream in its records by itself."""
        with open(stream_path, "wb") as stream:
            self._write(path, self._compressed(stream))

    def _compressed(self, stream):
        compressor = zstd_module().ZstdCompressor(level=1)
        for is_kernels, records in groupby(self._records(), lambda each: each[0] < _ATTR):
            data = b"".join(record for _, record in records)
            if not is_kernels:
                yield data
                continue
            stream.write(packed := compressor.compress(data, compressor.FLUSH_BLOCK))
            for start in range(0, len(packed), _MOST_PACKED):
                piece = packed[start : start + _MOST_PACKED]
                yield _HEADER.pack(_COMPRESSED, 0, _HEADER.size + len(piece)) + piece
        stream.write(compressor.flush())

    def write_shortened(self, path, stack_bytes):
        """Writes what a smaller `--call-graph dwarf,N` would have recorded of the same samples."""
        records = self._records()
        self._write(path, (self._shortened(r, stack_bytes) if kind == _SAMPLE else r for kind, r in records))

    def _shortened(self, sample, limit):
        (chain_length,) = _WORD.unpack_from(sample, self.chain_offset)
        abi_at = self.chain_offset + 8 * (chain_length + 1)
        if not _WORD.unpack_from(sample, abi_at)[0]:
            return sample
        size_at = abi_at + 8 * (self.register_mask.bit_count() + 1)
        (size,) = _WORD.unpack_from(sample, size_at)
        if size <= limit:
            return sample
        stack = sample[size_at + 8 :]
        valid_size = min(_WORD.unpack_from(stack, size)[0], limit)
        copy = _WORD.pack(limit) + stack[:limit] + _WORD.pack(valid_size)
        body = sample[_HEADER.size : size_at] + copy + stack[size + 8 :]
        return _HEADER.pack(_SAMPLE, _HEADER.unpack_from(sample)[1], _HEADER.size + len(body)) + body

    def _write(self, path, records):
        with open(path, "wb") as file:
            file.write(self._bytes[: self.data_start])
            file.writelines(records)
            data_end = file.tell()
            for _, offset, size in self._features():
                file.write(struct.pack("<2Q", offset + data_end - self.data_end, size))
            file.write(self._bytes[self.data_end + file.tell() - data_end :])
            file.seek(_DATA_SIZE_OFFSET)
            file.write(_WORD.pack(data_end - self.data_start))

    def write_repeated_as_pipe(self, path, times):
        """The same in the format of `perf record -o -`."""
        with open(path, "wb") as file:
            file.write(b"PERFILE2" + _WORD.pack(16) + _record(_ATTR, self._attr))
            for number, offset, size in self._features():
                if number in _PIPED_FEATURES:
                    file.write(_record(_FEATURE, _WORD.pack(number) + self._bytes[offset : offset + size]))
            file.writelines(self._repeated(times))

    def _repeated(self, times):
        sample_times = [self._time(record) for _, record in self._records(_SAMPLE)]
        duration = max(sample_times) - min(sample_times) + 1
        yield from (record for kind, record in self._records() if kind != _EXIT)
        for repeat in range(1, times):
            yield _record(_FINISHED_ROUND)
            for kind, record in self._records(_SAMPLE, _FINISHED_ROUND):
                if kind == _SAMPLE:
                    record = bytearray(record)
                    _WORD.pack_into(record, self._time_offset, self._time(record) + repeat * duration)
                yield record

    def _in_threads(self, tids):
        turns, started, ids_at = cycle(tids), set(), self._time_offset - 8
        for kind, record in self._records():
            if kind == _SAMPLE:
                pid, parent, time = struct.unpack_from("<iiQ", record, ids_at)
                tid = next(turns) + pid
                if tid not in started:
                    started.add(tid)
                    fork = struct.pack("<4iQiiQ", pid, pid, tid, parent, time, pid, tid, time)
                    yield _record(_FORK, fork + bytes(self._trailer_rest))
                record = bytearray(record)
                struct.pack_into("<i", record, ids_at + 4, tid)
            yield record

    def _time(self, sample):
        return _WORD.unpack_from(sample, self._time_offset)[0]

    def _records(self, *kinds):
        offset = self.data_start
        while offset < self.data_end:
            kind, _, size = _HEADER.unpack_from(self._bytes, offset)
            if not kinds or kind in kinds:
                yield kind, self._bytes[offset : offset + size]
            offset += size

    def _features(self):
        numbers = [number for number in range(256) if self._feature_bits >> number & 1]
        for index, number in enumerate(numbers):
            yield number, *struct.unpack_from("<2Q", self._bytes, self.data_end + 16 * index)
