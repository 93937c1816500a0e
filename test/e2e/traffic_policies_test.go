//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"cleat/internal/lb/l7"
	"cleat/internal/lb/l7/l7test"
	"cleat/internal/lb/model"
)

// The policies pass through Octavia's own checks and templates into the HAProxy of the wire cloud. No amphora is
// booted, since each policy and rule would be a write of a second or more.
func TestTrafficFollowsRandomTablesThroughHAProxy(t *testing.T) {
	const tableCount, requestsPerTable = 200, 50
	generators := make([]*l7test.Generator, tableCount)
	entries := make([][]l7.Entry, tableCount)
	tables := make([][]model.Policy, tableCount)
	for seed := range tableCount {
		generators[seed] = l7test.NewGenerator(uint64(seed))
		entries[seed] = generators[seed].Entries(1 + seed%14)
		tables[seed] = l7.Compile(entries[seed], func() string { return "failure" }).Policies
	}

	statuses := map[int]int{}
	for seed, port := range serveWithHAProxy(t, tables) {
		for range requestsPerTable {
			request := generators[seed].Request(entries[seed])
			got := askHAProxy(t, port, request)
			if want := routingOf(entries[seed], request); got != want {
				t.Errorf("seed %d: %+v gets %+v, want %+v", seed, request, got, want)
				break
			}
			statuses[got.status]++
		}
	}
	t.Logf("answers by status: %v", statuses)
}

// routing is what an answer shows of the decision on a request.
type routing struct {
	status         int
	pool, location string
}

func routingOf(entries []l7.Entry, request l7test.Request) routing {
	first := l7test.First(entries, request)
	if first < 0 {
		return routing{status: http.StatusServiceUnavailable}
	}
	switch entry := entries[first]; {
	case entry.PoolKey != "":
		return routing{status: http.StatusOK, pool: entry.PoolKey}
	case entry.Redirect.URL != "":
		return routing{status: entry.Redirect.Code, location: entry.Redirect.URL}
	default:
		return routing{status: entry.Redirect.Code, location: entry.Redirect.Prefix + request.Path}
	}
}

// serveWithHAProxy returns a loopback port for each table, which serves it until the test ends.
func serveWithHAProxy(t *testing.T, tables [][]model.Policy) (ports []int) {
	t.Helper()
	labEnv(t, "LAB_GUESTS")
	script := must(os.ReadFile("testdata/policies.py"))(t)
	command := exec.Command("../lab/wire", "inside", "python3", "-c", string(script))
	var log bytes.Buffer
	command.Stderr = &log
	input := must(command.StdinPipe())(t)
	output := must(command.StdoutPipe())(t)
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		input.Close()
		err := command.Wait()
		if err != nil || t.Failed() {
			t.Errorf("Octavia and HAProxy ended with %v, and said:\n%s", err, &log)
		}
	})

	if err := json.NewEncoder(input).Encode(tables); err != nil {
		t.Fatalf("send the tables: %v", err)
	}
	if err := json.NewDecoder(output).Decode(&ports); err != nil {
		t.Fatalf("read the ports: %v", err)
	}
	return ports
}

// askHAProxy writes the request by hand, because net/http would encode the path.
func askHAProxy(t *testing.T, port int, request l7test.Request) routing {
	t.Helper()
	var text bytes.Buffer
	fmt.Fprintf(&text, "GET %s HTTP/1.1\r\nHost: %s\r\n", request.Path, request.Host)
	if err := request.Header.Write(&text); err != nil {
		t.Fatal(err)
	}
	text.WriteString("\r\n")

	connection := must(net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", port)))(t)
	defer connection.Close()
	if err := connection.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	must(text.WriteTo(connection))(t)
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return routing{response.StatusCode, response.Header.Get("X-Pool"), response.Header.Get("Location")}
}
