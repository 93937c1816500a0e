// Package responder gives the answers that Octavia cannot: a chosen status, and a redirect to HTTPS for any host. Each
// answer has a port of its own, because a pool can choose a member's port but cannot mark a request.
package responder

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Answer is what every request to one port gets. Its value is the name of that port in the responder's Service.
type Answer string

// The answers, beside those of ToHTTPS.
const (
	NotFound    Answer = "not-found"
	ServerError Answer = "server-error"
	Unavailable Answer = "unavailable"
	// Refuse accepts a TCP connection and closes it. HAProxy would retry a refused one on another backend.
	Refuse Answer = "refuse"
	// RefuseUDP drops datagrams. A closed port would fail the health monitor, and its share would go to other backends.
	RefuseUDP Answer = "refuse-udp"
)

// HealthPort answers the kubelet's probes. It is no port of the Service.
const HealthPort = 8080

// ToHTTPS is a redirect to the same host, path and query on port 443. The code is 301, 302, 303, 307 or 308.
func ToHTTPS(code int) Answer { return Answer("to-https-" + strconv.Itoa(code)) }

// Port is where an answer is given, both in the pod and in the Service.
type Port struct {
	Answer Answer
	Number int
	// Protocol is "TCP" or "UDP".
	Protocol string
	// Status is zero for an answer that is not HTTP.
	Status int
}

// Ports lists all answers.
func Ports() []Port {
	ports := []Port{
		{Answer: NotFound, Number: 8404, Protocol: "TCP", Status: http.StatusNotFound},
		{Answer: ServerError, Number: 8500, Protocol: "TCP", Status: http.StatusInternalServerError},
		{Answer: Unavailable, Number: 8503, Protocol: "TCP", Status: http.StatusServiceUnavailable},
		{Answer: Refuse, Number: 8001, Protocol: "TCP"},
		{Answer: RefuseUDP, Number: 8002, Protocol: "UDP"},
	}
	for _, code := range []int{301, 302, 303, 307, 308} {
		ports = append(ports, Port{Answer: ToHTTPS(code), Number: 8000 + code, Protocol: "TCP", Status: code})
	}
	return ports
}

// Handler answers every request with the status. A status from 300 to 399 is a redirect to HTTPS.
func Handler(status int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if isRedirect := status/100 == 3; !isRedirect {
			writeStatus(w, status)
			return
		}

		location, ok := httpsLocation(request)
		if !ok {
			writeStatus(w, http.StatusBadRequest)
			return
		}
		w.Header().Set("Location", location)
		writeStatus(w, status)
	})
}

// writeStatus sends a body that holds nothing of the request.
func writeStatus(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, http.StatusText(status)+"\n") // fails only if the client has left
}

// httpsLocation fails for a request whose host or target could make the location lead to another site.
func httpsLocation(request *http.Request) (string, bool) {
	target := request.RequestURI
	if request.URL.IsAbs() {
		target = request.URL.RequestURI()
	}
	host, ok := hostWithoutPort(request.Host)
	if !ok || !strings.HasPrefix(target, "/") {
		return "", false
	}
	return "https://" + host + target, true
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,253}$`)

func hostWithoutPort(header string) (string, bool) {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host, _, _ = net.SplitHostPort(header + ":") // leaves the host empty if the header is malformed
	}
	if address, err := netip.ParseAddr(host); err == nil && address.Is6() {
		return "[" + host + "]", address.Zone() == ""
	}
	return host, hostName.MatchString(host)
}
