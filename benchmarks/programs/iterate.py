"""Reads the function of every frame in a recording, as a profiler does."""

import sys

import pydwfl


def main():
    for sample in pydwfl.open(sys.argv[1]):
        for frame in sample.frames:
            _ = frame.function


main()
