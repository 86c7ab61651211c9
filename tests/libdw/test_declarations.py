"""We declare elfutils' interface ourselves. The compiler checks each declaration against the real headers.

Each of ours is declared again as our_NAME, in terms of the real types, and compared with the real NAME.
"""

import re
import subprocess

import pytest
from pycparser import c_ast, c_generator, c_parser

from support import ROOT, program

NATIVE = ROOT / "src" / "pydwfl" / "native"
REAL_HEADERS = ["dwarf.h", "gelf.h", "elfutils/libdw.h", "elfutils/libdwelf.h", "elfutils/libdwfl.h"]
c_text = c_generator.CGenerator().visit


def our_declarations():
    """All that is in elfutils/, and DWARF's constants wherever they are."""
    headers = "\n".join(path.read_text() for path in sorted(NATIVE.glob("elfutils/*.h")))
    others = "\n".join(
        path.read_text() for path in sorted([*NATIVE.glob("*/internal/*.h"), *NATIVE.glob("*/*.c")])
    )
    constants = re.findall(r"^\s+(DW_\w+ = \w+),", others, re.MULTILINE)
    return headers + "".join(f"enum {{ {constant} }};" for constant in constants)


def parse(text):
    text = re.sub(r"/\*.*?\*/|^#.*?$", "", text, flags=re.DOTALL | re.MULTILINE)
    # The parser must know which words are types, and a header may come before the one that defines them.
    types = {"bool", *re.findall(r"\b(?:\w+_t|(?:Dwarf|Dwfl|G?Elf)\w*)\b", text)}
    return (
        c_parser.CParser().parse("".join(f"typedef int {name};" for name in types) + text).ext[len(types) :]
    )


def renamed(node, name):
    declarator = node.type
    while not isinstance(declarator, c_ast.TypeDecl):
        declarator = declarator.type
    declarator.declname = name
    return c_text(node) + ";"


def enum_checks(enum):
    for constant in enum.values.enumerators:
        yield f'_Static_assert({constant.name} == {c_text(constant.value)}, "{constant.name}");'


def same_type(ours, real, what):
    return f'_Static_assert(__builtin_types_compatible_p(typeof({ours}), typeof({real})), "{what}");'


def struct_checks(name, struct):
    yield f'_Static_assert(sizeof(our_{name}) == sizeof({name}), "size of {name}");'
    for field in struct.decls:
        ours, real, what = f"our_{name}", name, f"{name}.{field.name}"
        yield f'_Static_assert(offsetof({ours}, {field.name}) == offsetof({real}, {field.name}), "{what}");'
        yield same_type(f"(({ours} *)0)->{field.name}", f"(({real} *)0)->{field.name}", what)


def checks(node):
    inner = node.type.type if isinstance(node, c_ast.Typedef) else node.type
    if isinstance(inner, c_ast.Enum):
        yield from enum_checks(inner)
        if node.name:
            yield f'_Static_assert(sizeof({node.name}) == sizeof(int), "size of {node.name}");'
    elif isinstance(inner, c_ast.Struct) and not inner.decls:
        yield f"{node.name} *our_{node.name};"  # opaque to us, so it need only exist
    elif isinstance(inner, c_ast.Struct):
        inner.name = None
        yield renamed(node, f"our_{node.name}")
        yield from struct_checks(node.name, inner)
    else:
        yield renamed(node, f"our_{node.name}")
        yield same_type(f"our_{node.name}", node.name, node.name)


def compiler_complaints(declarations):
    includes = "".join(f"#include <{header}>\n" for header in ["stddef.h", *REAL_HEADERS])
    source = includes + "\n".join(line for node in parse(declarations) for line in checks(node))
    command = [program("gcc"), "-fsyntax-only", "-D_FILE_OFFSET_BITS=64", "-xc", "-"]
    complaints = subprocess.run(command, input=source, capture_output=True, text=True).stderr
    if "No such file" in complaints:
        pytest.skip("needs elfutils' headers (libdw-dev)")
    return complaints


def test_our_declarations_agree_with_elfutils():
    assert compiler_complaints(our_declarations()) == ""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("DWARF_CB_ABORT = 1", "DWARF_CB_ABORT = 2"),
        ("DW_OP_div = 0x1b", "DW_OP_div = 0x1c"),
        ("typedef uint64_t Dwarf_Word", "typedef uint32_t Dwarf_Word"),
        ("uint8_t atom;", "uint16_t atom;"),
        ("void (*thread_detach)(Dwfl_Thread *, void *);", ""),
        ("int dwfl_errno(void)", "long dwfl_errno(void)"),
        ("Dwfl_Thread *thread, Dwarf_Word pc", "Dwfl_Frame *thread, Dwarf_Word pc"),
    ],
)
def test_a_wrong_declaration_would_be_noticed(right, wrong):
    assert "static assertion failed" in compiler_complaints(our_declarations().replace(right, wrong))
