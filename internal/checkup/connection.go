package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"cleat/internal/openstack"
)

const (
	maxSkew = time.Minute
	// expiryNotice is how long before its end a certificate or credential gets a warning.
	expiryNotice = 14 * 24 * time.Hour
	dateLayout   = "2006-01-02 15:04 UTC"
)

func date(t time.Time) string { return t.UTC().Format(dateLayout) }

// destination is a URL, with the proxy that leads to it and the setting that chooses it.
type destination struct {
	url *url.URL
	// proxy is nil for a direct connection.
	proxy   *url.URL
	setting *Setting
	// fixURL tells the user how to choose another URL.
	fixURL string
}

func (c *Cloud) destinationOf(address string, setting *Setting, fixURL string) destination {
	to := destination{url: &url.URL{}, setting: setting, fixURL: fixURL}
	if parsed, err := url.Parse(address); err == nil {
		to.url = parsed
	}
	if c.options.Proxy != nil {
		to.proxy, _ = c.options.Proxy(&http.Request{URL: to.url}) // the request fails with the same error
	}
	return to
}

func (c *Cloud) keystone() destination {
	return c.destinationOf(c.probe.URL(), c.global("auth-url"), "correct [Global] auth-url")
}

// explainNoAnswer explains a request that got no answer, for a reason other than TLS.
func (d destination) explainNoAnswer(err error) Finding {
	host, cause := d.url.Host, connectionError(err)
	if d.proxy != nil {
		return Finding{
			Problem: fmt.Sprintf("the proxy %s does not lead to %s: %v", d.proxy.Host, host, cause),
			Fix:     fmt.Sprintf("correct %s_PROXY, or add %s to NO_PROXY", strings.ToUpper(d.url.Scheme), d.url.Hostname()),
		}
	}

	f := Finding{Setting: d.setting}
	dns, isDNS := errors.AsType[*net.DNSError](err)
	switch {
	case isDNS:
		f.Problem = fmt.Sprintf("the host name %q cannot be resolved: %s", dns.Name, dns.Err)
		f.Fix = d.fixURL + ", or this machine's DNS; " +
			"a controller that starts before the cluster's DNS needs dnsPolicy: Default"
	case errors.Is(err, syscall.ECONNREFUSED):
		f.Problem = host + " refuses the connection: nothing listens on that port"
		f.Fix = d.fixURL + ", or ask the cloud's operator whether the service is down"
	case timedOut(err):
		f.Problem = host + " did not answer in time"
		f.Fix = d.fixURL + ", or open the firewall, or set HTTPS_PROXY; " + fixSlow
	default:
		f.Problem = fmt.Sprintf("%s cannot be reached: %v", host, cause)
		f.Fix = d.fixURL + ", or this machine's route to that host"
	}
	return f
}

// connectionError drops what the client says around the failure of a connection.
func connectionError(err error) error {
	if failure, ok := errors.AsType[*openstack.Error](err); ok && failure.Cause() != nil {
		return failure.Cause()
	}
	return err
}

func (c *Cloud) checkReach(ctx context.Context, r *Result) {
	to := c.keystone()
	c.authAnswer, c.authErr = c.probe.ReadAuthURL(ctx)
	if c.authErr != nil {
		if _, isTLS := c.explainTLS(to, c.authErr); !isTLS { // checkTLS reports the others
			r.Fail(to.explainNoAnswer(c.authErr))
			return
		}
	}

	r.Passf("%s answers", to.url.Host)
	if to.proxy == nil {
		return
	}
	r.Summary += " through the proxy " + to.proxy.Host

	// Without TLS there is no tunnel, and the proxy answers in the server's place.
	refusal := c.authAnswer.Refusal
	if refusal != nil && to.url.Scheme == "http" && mayBeFromProxy(refusal.Status) {
		r.Fail(to.explainNoAnswer(fmt.Errorf("it answers %d %s", refusal.Status, http.StatusText(refusal.Status))))
	}
}

func mayBeFromProxy(status int) bool {
	return status == http.StatusProxyAuthRequired || status == http.StatusForbidden ||
		status >= http.StatusInternalServerError
}

func (c *Cloud) checkKeystone(_ context.Context, r *Result) {
	answer, address := c.authAnswer, c.probe.URL()
	switch {
	case !answer.Keystone:
		r.Fail(c.explainNotKeystone(answer, address))
	case answer.Version.Major > 0:
		r.Passf("Keystone %s at %s", answer.Version, address)
	default:
		r.Passf("Keystone at %s", address)
	}
}

func (c *Cloud) explainNotKeystone(answer openstack.AuthURLAnswer, address string) Finding {
	refusal := answer.Refusal
	status := fmt.Sprintf("%d %s", refusal.Status, http.StatusText(refusal.Status))
	f := Finding{
		Problem: fmt.Sprintf("%s is not Keystone: it answers %s, without Keystone's version document", address, status),
		Setting: c.global("auth-url"),
		Fix:     "set [Global] auth-url to the cloud's identity endpoint, which the dashboard shows under API Access",
	}

	switch {
	case answer.OtherService:
		f.Problem = address + " is not Keystone, but another OpenStack service"
	case refusal.Status >= http.StatusInternalServerError || refusal.Kind == openstack.Throttled:
		message := cmp.Or(refusal.Message, "nothing more")
		f.Problem = fmt.Sprintf("Keystone is out of service: %s answers %s: %s", address, status, message)
		f.Fix = fixOutage
	}
	if referral, err := url.Parse(answer.Referral); err == nil && referral.Host != "" {
		f.Fix = fmt.Sprintf("set [Global] auth-url to %s://%s%s, where the answer points, if that is the cloud's Keystone",
			referral.Scheme, referral.Host, referral.Path)
	}
	return f
}

func (c *Cloud) checkClock(_ context.Context, r *Result) {
	skew := c.authAnswer.Skew
	if !c.authAnswer.Dated {
		r.Skip("the server does not tell its time")
		return
	}
	if skew.Abs() <= maxSkew {
		r.Passf("within a minute of the server's")
		return
	}

	side := "behind"
	if skew < 0 {
		side = "ahead of"
	}
	r.Warn(Finding{
		Problem: fmt.Sprintf("this machine's clock is %s %s the cloud's, which can make certificates and tokens seem invalid",
			skew.Abs().Round(10*time.Second), side),
		Fix: "turn on time synchronisation (NTP) here, or tell the cloud's operator if this clock is right",
	})
}
