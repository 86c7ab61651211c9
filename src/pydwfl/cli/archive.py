"""Packs a recording with all that its stacks need. Any command then reads the result, on any machine."""

import argparse
import os
from typing import Any

from pydwfl.cli import options
from pydwfl.cli.console import reading_progress, say
from pydwfl.cli.signals import read_pipes_to_the_end
from pydwfl.cli.summary import conclude
from pydwfl.errors import UsageError
from pydwfl.output.archive import write_archive
from pydwfl.output.destination import destination, refuse_to_overwrite
from pydwfl.perf.recording import Opener
from pydwfl.unwind.walker import LARGEST_MAX_STACK


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help='default perf.data; "-" is standard input')
    add("-i", "--input", metavar="FILE", help="the FILE, as perf has it")
    add("-o", "--output", metavar="BUNDLE", help="default FILE.tar.zst; or a .tar, .tar.gz, .bz2 or .xz")
    options.add_summary_flags(parser)
    options.add_file_flags(parser)
    options.add_kernel_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.file and arguments.input:
        raise UsageError("a bundle holds one recording: pack the files one at a time")
    file = arguments.file or arguments.input or "perf.data"
    output = arguments.output or f"{'perf.data' if file == '-' else os.path.normpath(file)}.tar.zst"
    keywords: dict[str, Any] = {
        **options.file_keywords(arguments),
        "kallsyms": arguments.kallsyms,
        "vmlinux": arguments.vmlinux,
    }
    refuse_to_overwrite(output, [file, arguments.kallsyms, arguments.vmlinux, arguments.buildid_dir])
    read_pipes_to_the_end([file])
    # Whoever reads the bundle may ask for deeper stacks, which may reach more files.
    opener = Opener(inline=False, demangle=False, by_function=True, max_stack=LARGEST_MAX_STACK, **keywords)
    with destination(output) as out:
        if out.isatty():
            raise UsageError("a bundle is not text: name a file with -o")
        with opener.open(file, keeps_bytes=True) as recording:
            with reading_progress(recording, not arguments.quiet):
                places = write_archive(recording, out, os.path.splitext(output)[1])
            summary = recording.summary
        refuse_to_overwrite(output, [*places, arguments.symfs, *arguments.search])
    status = conclude([summary], quiet=arguments.quiet, strict=arguments.strict)
    if not arguments.quiet and output != "-":
        say(f"wrote {output}; read it on any machine with `pydwfl unwind {output}`")
    return status
