package kube

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"cleat/internal/cluster/pki"
)

const (
	// maxReceiverMessage limits what is quoted of an answer that is an error.
	maxReceiverMessage = 500
	// transferTimeout allows for a large database on a slow line.
	transferTimeout = 25 * time.Minute
)

// Receiver is the program that waits for a backup at the API's address, on a server that is being restored.
// bootstrap/receive_backup.py describes its requests.
type Receiver struct {
	client *http.Client
	url    string
}

// Receiver returns a client of that program, which reaches it as this client reaches the API.
func (c *Client) Receiver(keys *pki.Bundle) (*Receiver, error) {
	pair, err := keys.EtcdCA.Client("cleat", "cleat", certificateLife)
	if err != nil {
		return nil, err
	}

	config := rest.CopyConfig(c.Config)
	config.Timeout = transferTimeout
	if config.Transport == nil { // a transport that is given has its own way to connect
		config.CertData, config.KeyData = []byte(pair.Public), []byte(pair.Key)
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Receiver{client: client, url: config.Host}, nil
}

// IsWaiting reports whether the program answers. An API server does not accept this client.
func (r *Receiver) IsWaiting(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()

	var answer strings.Builder
	request, err := r.newRequest(ctx, http.MethodGet, nil, "waiting")
	return err == nil && r.send(request, &answer) == nil && answer.String() == "for a backup"
}

// Fetch writes a file of the volume that is attached to the server.
func (r *Receiver) Fetch(ctx context.Context, file string, out io.Writer) error {
	request, err := r.newRequest(ctx, http.MethodGet, nil, "backups", file)
	if err != nil {
		return err
	}
	return r.send(request, out)
}

// Store sends a gzipped database, with which the server then starts etcd.
func (r *Receiver) Store(ctx context.Context, database *io.SectionReader) error {
	request, err := r.newRequest(ctx, http.MethodPut, database, "database")
	if err != nil {
		return err
	}
	request.ContentLength = database.Size()
	return r.send(request, io.Discard)
}

func (r *Receiver) newRequest(
	ctx context.Context, method string, body io.Reader, path ...string,
) (*http.Request, error) {
	address, err := url.JoinPath(r.url, path...)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, address, body)
	if err != nil {
		return nil, err
	}
	request.Close = true // the next request may have to reach another member of the load balancer
	return request, nil
}

func (r *Receiver) send(request *http.Request, out io.Writer) error {
	response, err := r.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	if response.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(io.LimitReader(response.Body, maxReceiverMessage))
		return fmt.Errorf("%s %s gave %s: %q", request.Method, request.URL, response.Status, message)
	}
	_, err = io.Copy(out, response.Body)
	return err
}
