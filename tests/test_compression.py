"""Reading compressed files, against the standard library's compressors."""

import bz2
import gzip
import lzma
import random
import sys
from io import BufferedReader, BytesIO

import pytest

from pydwfl.compression import PIECE_SIZE, decompressed
from pydwfl.errors import InputError

from support.perf_writer import zstd

SHORT = random.Random(1).randbytes(500)
LONG = random.Random(2).randbytes(30_000) + bytes(2 * PIECE_SIZE)

every_compressor = pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress], ids=["gz", "bz2", "xz", "zst"]
)


def read(packed):
    with decompressed(BufferedReader(BytesIO(packed)), "file") as plain:
        return plain.read()


@every_compressor
def test_frames_are_joined_and_padding_is_ignored(compress):
    assert read(compress(LONG) + compress(SHORT) + b"\xff" * 512) == LONG + SHORT


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress], ids=["gz", "xz"])
@pytest.mark.parametrize("size", [4, 512, 20_000])
def test_zeros_may_follow_any_frame_of_gzip_and_xz(compress, size):
    assert read(compress(LONG) + bytes(size) + compress(SHORT) + bytes(size)) == LONG + SHORT


@every_compressor
def test_a_cut_off_file_is_refused(compress):
    with pytest.raises(InputError, match=r"file: cannot be read .*ended before"):
        read(compress(LONG)[:-20])


@every_compressor
@pytest.mark.parametrize("sound_frames", [0, 1])
def test_a_corrupt_frame_is_not_taken_for_padding(compress, sound_frames):
    frame = compress(SHORT)
    with pytest.raises(InputError, match="file: cannot be read"):
        read(frame * sound_frames + frame[:6] + b"\xff" * 64)


def test_a_python_without_the_codec_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "lzma", None)
    with pytest.raises(InputError, match="file is compressed with xz, which this Python lacks"):
        read(lzma.compress(SHORT))
