// Captures a process with the stock Varlink client, and prints folded stacks.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/varlink/go/varlink"
	"github.com/varlink/go/varlink/idl"
)

type node struct{ ID, Frame, Parent int }

type reply struct {
	Frames []struct {
		ID       int
		Function string
	}
	Tasks []struct {
		ID   int
		Comm string
	}
	Nodes   []node
	Samples []struct{ Task, Stack, Count int }
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	pid, err := strconv.Atoi(os.Args[2])
	must(err)
	connection, err := varlink.NewConnection(ctx, "unix:"+os.Args[1])
	must(err)

	var vendor, product, version, url string
	var interfaces []string
	must(connection.GetInfo(ctx, &vendor, &product, &version, &url, &interfaces))
	for _, name := range interfaces {
		description, err := connection.GetInterfaceDescription(ctx, name)
		must(err)
		_, err = idl.New(description)
		must(err)
	}

	parameters := map[string]int{"pid": pid, "secs": 2}
	receive, err := connection.Send(ctx, "io.perfd.Capture", parameters, varlink.More)
	must(err)
	functions, comms, nodes := map[int]string{}, map[int]string{}, map[int]node{}
	for flags := uint64(varlink.Continues); flags&varlink.Continues != 0; {
		var r reply
		flags, err = receive(ctx, &r)
		must(err)
		for _, frame := range r.Frames {
			functions[frame.ID] = frame.Function
		}
		for _, task := range r.Tasks {
			comms[task.ID] = task.Comm
		}
		for _, n := range r.Nodes {
			nodes[n.ID] = n
		}
		for _, sample := range r.Samples {
			stack := ""
			for id := sample.Stack; id != 0; id = nodes[id].Parent {
				stack = ";" + functions[nodes[id].Frame] + stack
			}
			fmt.Printf("%s%s %d\n", comms[sample.Task], stack, sample.Count)
		}
	}
}
