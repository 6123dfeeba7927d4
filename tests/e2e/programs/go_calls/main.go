// go_calls SECONDS WORK...: does each kind of work for that much CPU time.
//
// A line from which another function of this file is called says which, after "calls".
package main

// void c_leaf(void);
// void c_calls_back(int depth);
// void c_starts_thread(void);
import "C"

import (
	"encoding/json"
	"os"
	"strconv"
	"syscall"
	"time"
)

var sink int

func innermost(n int) int {
	return n * n % (sink | 3)
}

func inlined(n int) int {
	return innermost(n) + innermost(n+1) // calls innermost
}

//go:noinline
func leaf() {
	for i := 0; i < 10000; i++ {
		sink += inlined(i) // calls inlined
	}
}

func clock() {
	for start := time.Now(); time.Since(start) < time.Millisecond; {
		time.Now()
	}
}

func cgo() {
	C.c_leaf()
}

//export callback
func callback(depth C.int) {
	if depth > 0 {
		C.c_calls_back(depth - 1) // calls callback
	} else {
		leaf() // calls leaf
		C.c_leaf()
	}
}

func callbacks() {
	C.c_calls_back(1) // calls callback
}

func thread() {
	C.c_starts_thread()
}

func signals() {
	for i, pid := 0, os.Getpid(); i < 100; i++ {
		syscall.Tgkill(pid, syscall.Gettid(), syscall.SIGURG)
	}
}

//go:noinline
func descend(levels int) int {
	if levels == 0 {
		return 0
	}
	return descend(levels-1) + 1 // calls descend
}

func growth() {
	done := make(chan int)
	go func() { done <- descend(500) }() // calls descend
	<-done
}

func garbage() {
	var value []map[string]string
	text, _ := json.Marshal(append(make([]map[string]string, 50), map[string]string{"key": "value"}))
	json.Unmarshal(text, &value)
}

func used() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func main() {
	works := map[string]func(){"leaf": leaf, "clock": clock, "cgo": cgo, "callbacks": callbacks,
		"thread": thread, "signals": signals, "growth": growth, "garbage": garbage}
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	for _, name := range os.Args[2:] {
		for end := used() + seconds; used() < end; { // calls used
			works[name]() // calls *
		}
	}
}
