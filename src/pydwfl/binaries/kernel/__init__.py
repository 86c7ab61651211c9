"""The kernel's symbols, from kallsyms, vmlinux and modules."""

PAGE_SIZE = 4096
