package checkup

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"time"

	"cleat/internal/openstack"
)

const (
	maxSkew = time.Minute
	// notice is how long before its end a certificate or credential gets a warning.
	notice     = 14 * 24 * time.Hour
	dateLayout = "2006-01-02 15:04 UTC"
)

func date(t time.Time) string { return t.UTC().Format(dateLayout) }

// way is the path to one URL.
type way struct {
	target, proxy *url.URL
	// setting chooses the URL, and correct says how to choose another.
	setting *Setting
	correct string
}

func (c *Cloud) wayTo(address string, setting *Setting, correct string) way {
	w := way{target: &url.URL{}, setting: setting, correct: correct}
	if target, err := url.Parse(address); err == nil {
		w.target = target
	}
	if c.options.Proxy != nil {
		w.proxy, _ = c.options.Proxy(&http.Request{URL: w.target}) // the request fails with the same error
	}
	return w
}

func (c *Cloud) wayToKeystone() way {
	return c.wayTo(c.probe.URL(), c.global("auth-url"), "correct [Global] auth-url")
}

func (w way) proxyFix() string {
	return fmt.Sprintf("correct %s_PROXY, or add %s to NO_PROXY", strings.ToUpper(w.target.Scheme), w.target.Hostname())
}

// unreached explains a request that got no answer, for a reason other than TLS.
func (w way) unreached(err error) Finding {
	f, cause := Finding{Setting: w.setting}, rootCause(err)
	switch dns, isDNS := errors.AsType[*net.DNSError](err); {
	case w.proxy != nil:
		return Finding{Problem: fmt.Sprintf("the proxy %s does not lead to %s: %v", w.proxy.Host, w.target.Host, cause), Fix: w.proxyFix()}
	case isDNS:
		f.Problem = fmt.Sprintf("the host name %q cannot be resolved: %s", dns.Name, dns.Err)
		f.Fix = w.correct + ", or this machine's DNS; a controller that starts before the cluster's DNS needs dnsPolicy: Default"
	case errors.Is(err, syscall.ECONNREFUSED):
		f.Problem = fmt.Sprintf("%s refuses the connection: nothing listens on that port", w.target.Host)
		f.Fix = w.correct + ", or ask the cloud's operator whether the service is down"
	case timedOut(err):
		f.Problem = fmt.Sprintf("%s did not answer in time", w.target.Host)
		f.Fix = w.correct + ", or open the firewall, or set HTTPS_PROXY; if it is only slow, give cleat doctor a longer --timeout"
	default:
		f.Problem = fmt.Sprintf("%s cannot be reached: %v", w.target.Host, cause)
		f.Fix = w.correct + ", or this machine's route to that host"
	}
	return f
}

// rootCause drops what the client says around the failure of a connection.
func rootCause(err error) error {
	if failure, ok := errors.AsType[*openstack.Error](err); ok && failure.Unwrap() != nil {
		return failure.Unwrap()
	}
	return err
}

// untrusted explains a failure of TLS. ok is false for any other.
func (c *Cloud) untrusted(w way, err error) (f Finding, ok bool) {
	host, cause := w.target.Host, rootCause(err)
	if refused, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(refused.UnverifiedCertificates) > 0 {
		return c.badCertificate(w, refused), true
	}
	switch alert, isOp := errors.AsType[*net.OpError](err); {
	case errors.Is(err, http.ErrSchemeMismatch) || errors.As(err, new(tls.RecordHeaderError)):
		return Finding{Problem: host + " does not speak TLS", Setting: w.setting, Fix: w.correct + ": that port needs http://, or https:// needs another port"}, true
	case isOp && alert.Op == "remote error" && strings.Contains(cause.Error(), "certificate"):
		return Finding{
			Problem: fmt.Sprintf("%s wants a client certificate that it trusts: %v", host, cause), Setting: c.global("cert-file"),
			Fix: "set [Global] cert-file and key-file to a valid pair from the cloud's operator",
		}, true
	case strings.Contains(cause.Error(), "tls: "):
		return Finding{
			Problem: fmt.Sprintf("the TLS handshake with %s fails: %v", host, cause), Setting: w.setting,
			Fix: "ask the cloud's operator whether it offers TLS 1.2 or newer, and whether it needs [Global] cert-file and key-file",
		}, true
	}
	return Finding{}, false
}

func (c *Cloud) badCertificate(w way, refused *tls.CertificateVerificationError) Finding {
	leaf, host := refused.UnverifiedCertificates[0], w.target.Hostname()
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
		f := Finding{
			Problem: fmt.Sprintf("the certificate is not for the name %q", host), Setting: w.setting, Choices: leaf.DNSNames,
			Fix: w.correct + " to use a name that the certificate has, or ask the cloud's operator to add this one",
		}
		for _, address := range leaf.IPAddresses {
			f.Choices = append(f.Choices, address.String())
		}
		return f
	}
	f := Finding{Problem: fmt.Sprintf("the certificate of %s is refused: %v", host, refused.Err), Setting: c.global("ca-file", "cafilecontents")}
	if errors.As(refused.Err, new(x509.UnknownAuthorityError)) {
		f.Problem = fmt.Sprintf("the certificate of %s is signed by an unknown CA, %q", host, leaf.Issuer)
	}
	f.Fix = "set [Global] ca-file to a PEM file that holds the cloud's CA"
	return f
}

func (c *Cloud) checkReach(ctx context.Context, r *Result) {
	w := c.wayToKeystone()
	c.greeting, c.greetErr = c.probe.ReadAuthURL(ctx)
	if c.greetErr != nil {
		if _, isTLS := c.untrusted(w, c.greetErr); !isTLS {
			r.Fail(w.unreached(c.greetErr))
			return
		}
	}
	r.Passf("%s answers", w.target.Host)
	if w.proxy == nil {
		return
	}
	r.Summary += " through the proxy " + w.proxy.Host
	// Without TLS there is no tunnel, and the proxy answers in the server's place.
	if refusal := c.greeting.Refusal; refusal != nil && w.target.Scheme == "http" &&
		(refusal.Status == http.StatusProxyAuthRequired || refusal.Status == http.StatusForbidden || refusal.Status >= http.StatusInternalServerError) {
		r.Fail(w.unreached(fmt.Errorf("it answers %d %s", refusal.Status, http.StatusText(refusal.Status))))
	}
}

// plainToTLSPort is how nginx, Apache and Go answer a request without TLS on a port that needs it.
var plainToTLSPort = regexp.MustCompile(`(?i)HTTP request (was sent )?to (an )?HTTPS|plain HTTP to an SSL`)

func (c *Cloud) checkTLS(_ context.Context, r *Result) {
	w, certificate := c.wayToKeystone(), c.greeting.Certificate
	address, _ := netip.ParseAddr(w.target.Hostname())
	r.Passf("not used, on loopback")
	switch {
	case c.greetErr != nil:
		f, _ := c.untrusted(w, c.greetErr)
		r.Fail(f)
	case c.greeting.Refusal != nil && plainToTLSPort.MatchString(c.greeting.Refusal.Message):
		r.Fail(Finding{Problem: w.target.Host + " speaks only TLS", Setting: w.setting, Fix: "start [Global] auth-url with https://"})
	case w.target.Scheme == "http" && !address.IsLoopback() && w.target.Hostname() != "localhost":
		r.Warn(Finding{Problem: "the credential travels unencrypted", Setting: w.setting, Fix: "start [Global] auth-url with https://, if the cloud offers it"})
	case w.target.Scheme == "http":
	case c.Config.Global.TLSInsecure:
		r.Warn(Finding{
			Problem: "certificates are not checked, so anyone on the way can take the credential", Setting: c.global("tls-insecure"),
			Fix: "remove that setting, and set [Global] ca-file if the cloud has a CA of its own",
		})
	case certificate == nil:
		r.Passf("the certificate is trusted")
	case time.Until(certificate.NotAfter) < notice:
		r.Warn(Finding{
			Problem: fmt.Sprintf("the certificate of %s expires on %s", w.target.Hostname(), date(certificate.NotAfter)),
			Fix:     "ask the cloud's operator to renew it",
		})
	default:
		r.Passf("the certificate is trusted, and valid until %s", date(certificate.NotAfter))
	}
}

func (c *Cloud) checkKeystone(_ context.Context, r *Result) {
	g := c.greeting
	if g.Keystone {
		r.Passf("Keystone at %s", c.probe.URL())
		if g.Version.Major > 0 {
			r.Passf("Keystone %s at %s", g.Version, c.probe.URL())
		}
		return
	}
	answer := fmt.Sprintf("%d %s", g.Refusal.Status, http.StatusText(g.Refusal.Status))
	f := Finding{
		Problem: fmt.Sprintf("%s is not Keystone: it answers %s, without Keystone's version document", c.probe.URL(), answer), Setting: c.global("auth-url"),
		Fix: "set [Global] auth-url to the cloud's identity endpoint, which the dashboard shows under API Access",
	}
	switch {
	case g.OtherService:
		f.Problem = c.probe.URL() + " is not Keystone, but another OpenStack service"
	case g.Refusal.Status >= http.StatusInternalServerError || g.Refusal.Kind == openstack.Throttled:
		f.Problem = fmt.Sprintf("Keystone is out of service: %s answers %s: %s", c.probe.URL(), answer, cmp.Or(g.Refusal.Message, "nothing more"))
		f.Fix = "try again later, or ask the cloud's operator"
	}
	if referral, err := url.Parse(g.Referral); err == nil && referral.Host != "" {
		f.Fix = fmt.Sprintf("set [Global] auth-url to %s://%s%s, where the answer points, if that is the cloud's Keystone", referral.Scheme, referral.Host, referral.Path)
	}
	r.Fail(f)
}

func (c *Cloud) checkClock(_ context.Context, r *Result) {
	switch skew := c.greeting.Skew; {
	case !c.greeting.Dated:
		r.Skip("the server does not tell its time")
	case skew.Abs() <= maxSkew:
		r.Passf("within a minute of the server's")
	default:
		side := "behind"
		if skew < 0 {
			side = "ahead of"
		}
		r.Warn(Finding{
			Problem: fmt.Sprintf("this machine's clock is %s %s the cloud's, which can make certificates and tokens seem invalid", skew.Abs().Round(10*time.Second), side),
			Fix:     "turn on time synchronisation (NTP) here, or tell the cloud's operator if this clock is right",
		})
	}
}
