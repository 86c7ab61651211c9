package main

// void c_outer(int depth);
import "C"

func init() { modes["cgo"] = callC }

//go:noinline
func callC() { report(); C.c_outer(2) }

//export goCallback
func goCallback(depth C.int) { C.c_outer(depth) }
