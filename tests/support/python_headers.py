"""What each field of a CPython layout is, in the words of that version's own headers."""

_PRELUDE = """
#define Py_BUILD_CORE 1
#include "pyconfig.h"
/* These headers were configured for the host, and may be compiled for another CPU. */
#undef SIZEOF_LONG
#undef SIZEOF_VOID_P
#undef SIZEOF_SIZE_T
#undef HAVE_GCC_UINT128_T
#undef HAVE_CRYPT_H
#define SIZEOF_LONG __SIZEOF_LONG__
#define SIZEOF_VOID_P __SIZEOF_POINTER__
#define SIZEOF_SIZE_T __SIZEOF_SIZE_T__
#include "Python.h"
#include "frameobject.h"
#include "internal/pycore_runtime.h"
#include "internal/pycore_interp.h"
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include "internal/pycore_interpframe_structs.h"
#elif PY_MINOR_VERSION >= 11
#include "internal/pycore_frame.h"
#endif
"""


def _members(minor, free_threaded):
    """The struct and member for each field; None where the version has no such thing."""

    def since(first, member, before=None):
        return member if minor >= first else before

    def until(last, member):
        return member if minor <= last else None

    has_tlbc = free_threaded and minor >= 14
    return {
        "_PyRuntimeState": {
            "runtime_interpreters": "interpreters.head",
            "runtime_gil": until(11, "ceval.gil"),
        },
        "PyInterpreterState": {
            "interpreter_next": "next",
            "interpreter_threads": since(11, "threads.head", "tstate_head"),
            "interpreter_gil": since(12, "ceval.gil"),
            "interpreter_modules": since(12, "imports.modules", "modules"),
        },
        "struct _gil_runtime_state": {"gil_holder": "last_holder", "gil_locked": "locked"},
        "PyThreadState": {
            "thread_next": "next",
            "thread_interpreter": "interp",
            "thread_ident": "thread_id",
            "thread_tid": since(11, "native_thread_id"),
            "thread_frame": since(13, "current_frame", until(10, "frame")),
            "thread_cframe": since(10, until(12, "cframe")),
            "thread_stack_top": since(11, "datastack_top"),
        },
        since(11, "_PyCFrame", "CFrame"): {
            "cframe_frame": since(11, until(12, "current_frame")),
            "cframe_previous": since(10, until(12, "previous")),
        },
        since(11, "_PyInterpreterFrame", "PyFrameObject"): {
            "frame_previous": since(11, "previous", "f_back"),
            "frame_code": since(13, "f_executable", "f_code"),
            "frame_position": since(13, "instr_ptr", since(11, "prev_instr", "f_lasti")),
            "frame_entry": since(12, "owner", since(11, "is_entry", since(10, "f_stackdepth", "f_stacktop"))),
            "frame_tlbc": "tlbc_index" if has_tlbc else None,
        },
        "PyCodeObject": {
            "code_name": since(11, "co_qualname", "co_name"),
            "code_file": "co_filename",
            "code_lines": since(10, "co_linetable", "co_lnotab"),
            "code_first_line": "co_firstlineno",
            "code_instructions": since(11, "co_code_adaptive", "co_code"),
            "code_tlbc": "co_tlbc" if has_tlbc else None,
        },
        "PyVarObject": {"object_type": "ob_base.ob_type", "object_size": "ob_size"},
        "PyHeapTypeObject": {
            "type_basic_size": "ht_type.tp_basicsize",
            "type_flags": "ht_type.tp_flags",
            "type_dict_offset": "ht_type.tp_dictoffset",
            "type_shared_keys": "ht_cached_keys",
        },
        "PyBytesObject": {"bytes_data": "ob_sval"},
        "PyUnicodeObject": {
            "str_state": "_base._base.state",
            "str_ascii_data": "_base.utf8_length",
            "str_data": "data",
        },
        "PyDictObject": {"dict_keys": "ma_keys"},
    }


def offset_expressions(minor, free_threaded=False):
    """The C that must come first, and a constant expression for each field."""
    return _PRELUDE, {
        field: f"offsetof({struct}, {member})" if member else "0"
        for struct, members in _members(minor, free_threaded).items()
        for field, member in members.items()
    }
