"""Derives unwinding rules from machine code, for where CFI is missing or wrong.

A CPU's `Decoder` reduces instructions to their effects on registers and the stack. The rest is the same for
every CPU. `rules` is the way in: it combines `from_entry`, which follows a function from its start, with
`to_return`, which follows the code on to a return. `outermost` finds the code in which stacks begin.
"""
