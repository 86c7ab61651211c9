// Writes Go's own account of its stack to the file "traceback",
// and then dies there. The first argument picks what lies on top.
package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
)

var modes = map[string]func(){"fault": fault, "overflow": overflow, "throw": throw}
var nothing *int
var sink int

//go:noinline
func report() {
	file, _ := os.Create("traceback")
	pcs := make([]uintptr, 100)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		fmt.Fprintln(file, frame.Function, frame.File, frame.Line)
	}
}

// A leaf without a frame, so that on most CPUs its caller is only in the link register.
//
//go:noinline
func load() int { return *nothing }

//go:noinline
func fault() { report(); sink = load() }

//go:noinline
func recurse(depth int) int {
	var room [4000]int
	room[depth] = depth
	return recurse(depth+1) + room[sink]
}

//go:noinline
func overflow() { report(); debug.SetMaxStack(1 << 18); sink = recurse(0) }

//go:noinline
func throw() { fmt.Println("ready"); report(); new(sync.Mutex).Unlock() }

type holder struct{ action func() }

//go:noinline
func (h *holder) act() { h.action(); sink++ }

func inlinedTwice(h *holder) { h.act() }

func inlinedOnce(h *holder) { inlinedTwice(h) }

//go:noinline
func outer(h *holder) { inlinedOnce(h); sink++ }

func main() {
	debug.SetTraceback("crash")
	outer(&holder{modes[os.Args[1]]})
}
