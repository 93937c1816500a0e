package responder

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
)

// start serves an answer on a free port of the loopback address.
func start(t *testing.T, answer Answer) (*server, string) {
	t.Helper()
	s := &server{log: slog.New(slog.DiscardHandler)}
	t.Cleanup(s.stop)
	for _, port := range Ports() {
		if port.Answer != answer {
			continue
		}
		address, err := s.open(port, "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		return s, address.String()
	}
	t.Fatalf("no port gives the answer %s", answer)
	return nil, ""
}

func dial(t *testing.T, address string) net.Conn {
	t.Helper()
	connection, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { connection.Close() })
	return connection
}

type reply struct {
	status         int
	location, body string
}

func ask(t *testing.T, connection net.Conn, target, host string) reply {
	t.Helper()
	if _, err := io.WriteString(connection, "GET "+target+" HTTP/1.1\r\nHost: "+host+"\r\n\r\n"); err != nil {
		t.Fatal(err)
	}
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || !response.Close {
		t.Fatalf("the answer ends with %v, and closes the connection: %t", err, response.Close)
	}
	return reply{response.StatusCode, response.Header.Get("Location"), string(body)}
}

func TestEachPortGivesItsStatusAndNothingOfTheRequest(t *testing.T) {
	for answer, want := range map[Answer]reply{
		NotFound:     {404, "", "Not Found\n"},
		ServerError:  {500, "", "Internal Server Error\n"},
		Unavailable:  {503, "", "Service Unavailable\n"},
		ToHTTPS(301): {301, "https://shop.test/<b>", "Moved Permanently\n"},
		ToHTTPS(308): {308, "https://shop.test/<b>", "Permanent Redirect\n"},
	} {
		_, address := start(t, answer)
		if got := ask(t, dial(t, address), "/<b>", "shop.test"); got != want {
			t.Errorf("%s: got %+v, want %+v", answer, got, want)
		}
	}
}

func TestARedirectStaysOnTheRequestsHost(t *testing.T) {
	_, address := start(t, ToHTTPS(302))
	for _, test := range []struct{ target, host, want string }{
		{"/a%2Fb/../c?x=1&y=%20", "shop.test:8080", "https://shop.test/a%2Fb/../c?x=1&y=%20"},
		{"//other.test/", "shop.test", "https://shop.test//other.test/"},
		{"/", "[2001:db8::1]:80", "https://[2001:db8::1]/"},
		{"/", "[2001:db8::1]", "https://[2001:db8::1]/"},
		{"http://shop.test/a?b", "shop.test", "https://shop.test/a?b"},
		{"/", "", ""},
		{"/", "shop.test,other.test", ""},
		{"/", "shop.test%2f", ""},
		{"/", "a:b:c", ""},
		{"*", "shop.test", ""},
	} {
		got := ask(t, dial(t, address), test.target, test.host)
		if refused := got.status == http.StatusBadRequest; got.location != test.want || refused != (test.want == "") {
			t.Errorf("%s on %q: got %+v, want %q", test.target, test.host, got, test.want)
		}
	}
}

func TestRefuseAcceptsAndCloses(t *testing.T) {
	_, address := start(t, Refuse)
	if _, err := dial(t, address).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the connection ends with %v", err)
	}
}

func TestStoppingAnswersAConnectionWhoseRequestIsYetToCome(t *testing.T) {
	s, address := start(t, NotFound)
	early := dial(t, address)
	ask(t, dial(t, address), "/", "shop.test") // connections are accepted in order

	stopped := make(chan struct{})
	go func() {
		s.stop()
		close(stopped)
	}()
	s.loops.Wait()

	if got := ask(t, early, "/", "shop.test"); got.status != http.StatusNotFound {
		t.Errorf("got %+v", got)
	}
	<-stopped
}

func TestATakenPortIsAnError(t *testing.T) {
	s, address := start(t, RefuseUDP)
	_, err := s.open(Port{Protocol: "UDP"}, address)
	if err == nil || !strings.Contains(err.Error(), address) {
		t.Errorf("got %v", err)
	}
}
