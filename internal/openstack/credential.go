package openstack

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"cleat/internal/config"
	"cleat/internal/fault"
)

// fingerprint identifies a credential as it lies on disk. While it stays the same, no new login is needed.
type fingerprint struct {
	global        config.Global
	ca, cert, key [sha256.Size]byte
}

// credential is everything needed to log in and to reach the cloud. It never changes.
type credential struct {
	fingerprint
	identity serviceURL
	http     *http.Client
	// namesV2 is set if auth-url ends in Keystone's retired v2.0, for which identity has v3.
	namesV2 bool
}

// pemFiles holds the contents of the files that [Global] names.
type pemFiles struct{ ca, cert, key []byte }

func readPEMFiles(global config.Global) (pemFiles, error) {
	files := pemFiles{
		ca:   []byte(global.CAFileContents),
		cert: []byte(global.CertFileContents.Reveal()),
		key:  []byte(global.KeyFileContents.Reveal()),
	}
	var errs []error
	read := func(setting, path string, into *[]byte) {
		if path == "" {
			return
		}
		var err error
		*into, err = config.ReadFile(path)
		if err != nil {
			errs = append(errs, unreadablePEMFile(setting, err))
		}
	}

	read(settingCAFile, global.CAFile, &files.ca)
	if global.HasClientCertificate() {
		read("[Global] cert-file", global.CertFile, &files.cert)
		read("[Global] key-file", global.KeyFile, &files.key)
	}
	return files, errors.Join(errs...)
}

func unreadablePEMFile(setting string, cause error) error {
	err := fault.Errorf("%s: %w", setting, cause).WithSetting(setting)
	if errors.As(cause, new(*fs.PathError)) {
		return err.WithFix("give the path of a readable file; a pod has it only if it is mounted there, " +
			"and a relative path starts at the working directory")
	}
	return err
}

func (f pemFiles) fingerprint(global config.Global) fingerprint {
	return fingerprint{global: global, ca: sha256.Sum256(f.ca), cert: sha256.Sum256(f.cert), key: sha256.Sum256(f.key)}
}

// givenAsText stands in a message for the path of a certificate or key whose PEM text is in the settings.
const givenAsText = "(given as text, which must keep its line breaks)"

func describeCABundle(global config.Global) string {
	if global.CAFile == "" {
		return "the CA bundle " + givenAsText
	}
	return fmt.Sprintf("the CA bundle %q", global.CAFile)
}

func (f pemFiles) tlsConfig(global config.Global) (*tls.Config, error) {
	settings := &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: global.TLSInsecure, //nolint:gosec // only on request
	}
	if global.CAFile != "" || len(f.ca) > 0 {
		settings.RootCAs = x509.NewCertPool()
		foundAny := settings.RootCAs.AppendCertsFromPEM(f.ca)
		if !foundAny {
			return nil, fault.Errorf("%s holds no PEM certificate", describeCABundle(global)).
				WithSetting(settingCAFile).
				WithFix("give %s a file of PEM certificates, saved as UTF-8", settingCAFile)
		}
	}

	if global.HasClientCertificate() {
		pair, err := tls.X509KeyPair(f.cert, f.key)
		if err != nil {
			cert, key := cmp.Or(global.CertFile, givenAsText), cmp.Or(global.KeyFile, givenAsText)
			return nil, fault.Errorf("load the client certificate %s with the key %s: %w", cert, key, err).
				WithSetting("[Global] cert-file").WithFix("correct [Global] cert-file and key-file")
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return settings, nil
}

// readCredential reads the files that [Global] names. It does not contact the cloud.
func (c *Client) readCredential(global config.Global) (*credential, error) {
	files, err := readPEMFiles(global)
	if err != nil {
		return nil, err
	}
	return c.newCredential(global, files)
}

func (c *Client) newCredential(global config.Global, files pemFiles) (*credential, error) {
	identity, err := parseServiceURL(global.AuthURL)
	if err != nil {
		return nil, fault.Errorf("Keystone's URL is unusable: %w", err).WithSetting(settingAuthURL)
	}
	namesV2 := identity.version == "v2.0"
	identity.version, identity.rest = Keystone.Info().usualVersion, ""

	settings, err := files.tlsConfig(global)
	if err != nil {
		return nil, err
	}
	transport := c.options.Transport
	if transport == nil {
		transport = &http.Transport{
			Proxy: c.options.Proxy, TLSClientConfig: settings, ForceAttemptHTTP2: true,
			MaxIdleConnsPerHost: maxInFlight, IdleConnTimeout: idleTimeout,
			HTTP2: &http.HTTP2Config{SendPingTimeout: idleTimeout},
		}
	}

	return &credential{
		fingerprint: files.fingerprint(global),
		identity:    identity,
		http:        &http.Client{Transport: transport, CheckRedirect: followWithinOrigin},
		namesV2:     namesV2,
	}, nil
}

// followWithinOrigin keeps tokens and passwords from any host that the catalog or auth-url does not name.
func followWithinOrigin(next *http.Request, via []*http.Request) error {
	const maxRedirects = 3
	first := via[0]
	sameOrigin := next.URL.Scheme == first.URL.Scheme && next.URL.Host == first.URL.Host
	if len(via) > maxRedirects || next.Method != first.Method || !sameOrigin {
		return http.ErrUseLastResponse
	}
	return nil
}
