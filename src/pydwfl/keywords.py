"""Has `help` and `inspect.signature` spell out the keywords that a function takes as `**options`."""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., object])


def lists_keywords(options: type, receiver: Any) -> Callable[[_Function], _Function]:
    """`options` is their TypedDict, and the class `receiver` has their defaults.

    The signature is given as text, since importing `inspect` would slow every command's start.
    """

    def decorate(function: Any) -> Any:
        code, defaults = function.__code__, function.__defaults__ or ()
        names = code.co_varnames[: code.co_argcount]
        required = len(names) - len(defaults)
        keywords = (function.__kwdefaults__ or {}) | {
            name: receiver.__init__.__kwdefaults__[name] for name in options.__annotations__
        }
        parameters = [
            *names[:required],
            *(f"{name}={value!r}" for name, value in zip(names[required:], defaults, strict=True)),
            "*",
            *(f"{name}={value!r}" for name, value in keywords.items()),
        ]
        function.__text_signature__ = f"({', '.join(parameters)})"
        return function

    return decorate
