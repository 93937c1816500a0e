package metadata

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/config"
	"cleat/internal/fault"
)

const (
	servicePath     = "/openstack/latest/meta_data.json"
	serviceAttempts = 3
	servicePause    = 250 * time.Millisecond
)

// statusError is an answer other than 200.
type statusError int

func (e statusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("it answered %d %s", int(e), http.StatusText(int(e))))
}

// isTemporary reports whether another attempt may succeed. Neutron's proxy gives such answers while Nova is busy.
func (e statusError) isTemporary() bool {
	return e == http.StatusTooManyRequests || e >= http.StatusInternalServerError
}

func askService(ctx context.Context, settings config.Metadata) (Identity, error) {
	target, err := documentURL(settings.ServiceURL)
	if err != nil {
		return Identity{}, err
	}
	client, err := serviceClient(settings.CAFile)
	if err != nil {
		return Identity{}, err
	}

	limit := cmp.Or(max(settings.ServiceTimeout, 0), config.Defaults().Metadata.ServiceTimeout)
	tooSlow := fmt.Errorf("no answer within %s", limit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, tooSlow)
	defer cancel()

	document, err := fetchWithRetries(ctx, client, target)
	if err != nil {
		return Identity{}, withServiceFix(fmt.Errorf("get %s: %w", target.Redacted(), err), tooSlow)
	}
	identity, err := parse(document)
	if err != nil {
		return Identity{}, fault.Errorf("%s %w", target.Redacted(), err).
			WithSetting(settingServiceURL).
			WithFix("check that %s leads to OpenStack's metadata service", settingServiceURL)
	}
	return identity, nil
}

// withServiceFix adds the likeliest fix to the error of a failed request. tooSlow is the cause of a time-out.
func withServiceFix(err, tooSlow error) error {
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return fault.Wrap(err).WithSetting(settingCAFile).
			WithFix("check the host's name and that %s holds the CA that signed its certificate", settingCAFile)
	case errors.Is(err, tooSlow):
		return fault.Wrap(err).WithSetting(settingServiceURL).
			WithFix("check that this network reaches %s, or raise %s", settingServiceURL, settingServiceTimeout)
	default:
		return fault.Wrap(err).WithSetting(settingServiceURL).
			WithFix("check %s, or give the server a config drive", settingServiceURL)
	}
}

// documentURL returns the URL of meta_data.json. The base may have some or all of the document's path already.
func documentURL(base string) (*url.URL, error) {
	target, err := url.Parse(base)
	if err != nil || !isWebURL(target) {
		return nil, fault.Errorf("%s is not a URL", settingServiceURL).
			WithSetting(settingServiceURL).
			WithFix("write it as http://HOST or https://[ADDRESS]:PORT")
	}

	prefix := strings.TrimRight(target.Path, "/")
	for _, tail := range []string{servicePath, "/openstack/latest", "/openstack"} {
		if before, found := strings.CutSuffix(prefix, tail); found {
			prefix = before
			break
		}
	}
	target.Path, target.RawPath = prefix+servicePath, ""
	return target, nil
}

func isWebURL(target *url.URL) bool {
	knownScheme := target.Scheme == "http" || target.Scheme == "https"
	return knownScheme && target.Hostname() != ""
}

// serviceClient uses no proxy and follows no redirect. The service knows its caller by the source address,
// so through either it could describe another server.
func serviceClient(caFile string) (*http.Client, error) {
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		certificates, err := config.ReadFile(caFile)
		if err != nil {
			return nil, fault.Errorf("%s: %w", settingCAFile, err).
				WithSetting(settingCAFile).
				WithFix("give the path of a readable file")
		}
		trust.RootCAs = x509.NewCertPool()
		if !trust.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fault.Errorf("%s %s holds no PEM certificate", settingCAFile, caFile).
				WithSetting(settingCAFile).
				WithFix("give a file of PEM certificates, saved as UTF-8")
		}
	}
	return &http.Client{
		Transport:     &http.Transport{Proxy: nil, TLSClientConfig: trust, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// fetchWithRetries asks again while the service is busy. It returns the result of the last attempt.
func fetchWithRetries(ctx context.Context, client *http.Client, target *url.URL) ([]byte, error) {
	var document []byte
	var lastErr error
	isFinal := func(ctx context.Context) (bool, error) {
		document, lastErr = fetch(ctx, client, target)
		status, answered := errors.AsType[statusError](lastErr)
		return !answered || !status.isTemporary(), nil
	}

	backoff := wait.Backoff{Duration: servicePause, Steps: serviceAttempts}
	err := wait.ExponentialBackoffWithContext(ctx, backoff, isFinal)
	if err != nil {
		return nil, cmp.Or(lastErr, context.Cause(ctx)) // lastErr is nil only if ctx ended before the first attempt
	}
	return document, lastErr
}

func fetch(ctx context.Context, client *http.Client, target *url.URL) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	answer, err := client.Do(request)
	if err != nil {
		// The *url.Error around the cause only repeats the URL.
		return nil, cmp.Or(context.Cause(ctx), errors.Unwrap(err), err)
	}
	defer func() { _ = answer.Body.Close() }()

	if answer.StatusCode != http.StatusOK {
		return nil, statusError(answer.StatusCode)
	}
	document, err := readDocument(answer.Body)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return document, nil
}

func readDocument(from io.Reader) ([]byte, error) {
	document, err := io.ReadAll(io.LimitReader(from, maxDocument+1))
	if err == nil && len(document) > maxDocument {
		return nil, fmt.Errorf("it is longer than %d bytes", maxDocument)
	}
	return document, err
}
