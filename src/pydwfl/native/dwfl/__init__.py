"""The C helpers of the bindings. `pydwfl.libdw` is their typed face, and `libelf` here is libelf's."""
