"""Unwinding rules read off machine code, for where there is no CFI.

A decoder for each instruction set reduces instructions to their effect on registers and the stack.
The rest is the same for every CPU: `analysis` derives rules, and `outermost` finds where stacks begin.
"""
