"""symbolize.py FILE START END OFFSET < ADDRESSES: prints each frame's function and line."""

import sys

import pydwfl

BASE = 1 << 32
space = pydwfl.AddressSpace()
start, end, offset = (int(word) for word in sys.argv[2:])
space.map(BASE + start, BASE + end, offset, sys.argv[1])
answers = pydwfl.Unwinder(lines=True).symbolize(space, [BASE + int(line, 16) for line in sys.stdin])
print("".join(f"{frame.function}\n{frame.file}:{frame.line}\n" for frames in answers for frame in frames))
