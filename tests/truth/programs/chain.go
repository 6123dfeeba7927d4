// The leaf has no frame, so a walk by frame pointer would skip its caller.
package main

import "fmt"

var sink uint64

//go:noinline
func inner(n uint64) uint64 {
	return n*31 + sink
}

//go:noinline
func middle(n uint64) uint64 {
	first := inner(n)
	return first + inner(first+n)
}

//go:noinline
func outer() {
	for i := uint64(0); ; i++ {
		sink = middle(i)
	}
}

func main() {
	fmt.Println("ready")
	outer()
}
