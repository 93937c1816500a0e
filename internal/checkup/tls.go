package checkup

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"
)

// plainToTLSPort is how nginx, Apache and Go answer a request without TLS on a port that needs it.
var plainToTLSPort = regexp.MustCompile(`(?i)HTTP request (was sent )?to (an )?HTTPS|plain HTTP to an SSL`)

func (c *Cloud) checkTLS(_ context.Context, r *Result) {
	to, certificate, refusal := c.keystone(), c.authAnswer.Certificate, c.authAnswer.Refusal
	switch {
	case c.authErr != nil:
		f, _ := c.explainTLS(to, c.authErr) // checkReach has failed for any other error
		r.Fail(f)
	case refusal != nil && plainToTLSPort.MatchString(refusal.Message):
		r.Fail(Finding{
			Problem: to.url.Host + " speaks only TLS",
			Setting: to.setting,
			Fix:     "start [Global] auth-url with https://",
		})
	case to.url.Scheme == "http" && isLoopback(to.url.Hostname()):
		r.Passf("not used, on loopback")
	case to.url.Scheme == "http":
		r.Warn(Finding{
			Problem: "the credential travels unencrypted",
			Setting: to.setting,
			Fix:     "start [Global] auth-url with https://, if the cloud offers it",
		})
	case c.Config.Global.TLSInsecure:
		r.Warn(Finding{
			Problem: "certificates are not checked, so anyone on the way can take the credential",
			Setting: c.global("tls-insecure"),
			Fix:     "remove that setting, and set [Global] ca-file if the cloud has a CA of its own",
		})
	case certificate == nil:
		r.Passf("the certificate is trusted")
	case time.Until(certificate.NotAfter) < expiryNotice:
		r.Warn(Finding{
			Problem: fmt.Sprintf("the certificate of %s expires on %s", to.url.Hostname(), date(certificate.NotAfter)),
			Fix:     "ask the cloud's operator to renew it",
		})
	default:
		r.Passf("the certificate is trusted, and valid until %s", date(certificate.NotAfter))
	}
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(host) // a name gives the zero address
	return address.IsLoopback() || host == "localhost"
}

// explainTLS explains a failure of TLS. isTLS is false for any other error.
func (c *Cloud) explainTLS(to destination, err error) (f Finding, isTLS bool) {
	refused, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if ok && len(refused.UnverifiedCertificates) > 0 {
		return c.explainCertificate(to, refused), true
	}

	// crypto/tls has no types for the server's alerts or for most failed handshakes, so their text is matched.
	host, cause := to.url.Host, connectionError(err)
	operation, ok := errors.AsType[*net.OpError](err)
	isAlert := ok && operation.Op == "remote error"
	switch {
	case errors.Is(err, http.ErrSchemeMismatch) || errors.As(err, new(tls.RecordHeaderError)):
		return Finding{
			Problem: host + " does not speak TLS",
			Setting: to.setting,
			Fix:     to.fixURL + ": that port needs http://, or https:// needs another port",
		}, true
	case isAlert && strings.Contains(cause.Error(), "certificate"):
		return Finding{
			Problem: fmt.Sprintf("%s wants a client certificate that it trusts: %v", host, cause),
			Setting: c.global("cert-file"),
			Fix:     "set [Global] cert-file and key-file to a valid pair from the cloud's operator",
		}, true
	case strings.Contains(cause.Error(), "tls: "):
		return Finding{
			Problem: fmt.Sprintf("the TLS handshake with %s fails: %v", host, cause),
			Setting: to.setting,
			Fix: "ask the cloud's operator whether it offers TLS 1.2 or newer, " +
				"and whether it needs [Global] cert-file and key-file",
		}, true
	}
	return Finding{}, false
}

// explainCertificate explains why the server's certificate is not trusted.
func (c *Cloud) explainCertificate(to destination, refused *tls.CertificateVerificationError) Finding {
	leaf, host := refused.UnverifiedCertificates[0], to.url.Hostname()
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](refused.Err); ok && invalid.Reason == x509.Expired {
		state := "expired on " + date(invalid.Cert.NotAfter)
		if time.Now().Before(invalid.Cert.NotBefore) {
			state = "is not valid before " + date(invalid.Cert.NotBefore)
		}
		return Finding{
			Problem: fmt.Sprintf("the certificate of %s %s, and this machine's clock says %s", host, state, date(time.Now())),
			Fix:     "ask the cloud's operator to renew the certificate, or set the clock if that is wrong",
		}
	}

	if errors.As(refused.Err, new(x509.HostnameError)) {
		names := slices.Clone(leaf.DNSNames)
		for _, address := range leaf.IPAddresses {
			names = append(names, address.String())
		}
		return Finding{
			Problem: fmt.Sprintf("the certificate is not for the name %q", host),
			Setting: to.setting,
			Fix:     to.fixURL + " to use a name that the certificate has, or ask the cloud's operator to add this one",
			Choices: names,
		}
	}

	problem := fmt.Sprintf("the certificate of %s is refused: %v", host, refused.Err)
	if errors.As(refused.Err, new(x509.UnknownAuthorityError)) {
		problem = fmt.Sprintf("the certificate of %s is signed by an unknown CA, %q", host, leaf.Issuer)
	}
	return Finding{
		Problem: problem,
		Setting: c.global("ca-file", "cafilecontents"),
		Fix:     "set [Global] ca-file to a PEM file that holds the cloud's CA",
	}
}
