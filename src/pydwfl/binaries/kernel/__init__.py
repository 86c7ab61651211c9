"""The kernel's symbols, from kallsyms, vmlinux and modules."""
