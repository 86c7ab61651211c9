"""Exceptions in Python functions that C calls. They cannot pass through C, so they wait until it returns."""

from types import TracebackType

from pydwfl.native import ffi


def keep_exception(_kind: type[BaseException], exception: BaseException, traceback: TracebackType) -> None:
    """The `onerror` of a callback whose parameter `argument` is the handle of an object with `_exception`."""
    # cffi gives its error handler no arguments of the call, but the callback's frame still has them.
    owner = ffi.from_handle(traceback.tb_frame.f_locals["argument"])
    if owner._exception is None:
        owner._exception = exception
