"""The compiled module without its types, for code that does not go through a job's face yet."""

from typing import Any, TypeAlias

from pydwfl import native

CData: TypeAlias = Any
ffi: Any = native.ffi
lib: Any = native.lib
