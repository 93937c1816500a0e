package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"cleat/internal/checkup"
	"cleat/internal/expiry"
	"cleat/internal/expiry/apicert"
)

// authorityFix differs from the fix for the certificates that the CA signs: nothing renews a CA.
const authorityFix = "if the cluster has a newer CA, get a new kubeconfig; otherwise rotate the CA by hand, " +
	"or move the workloads to a new cluster, since neither cleat nor kubeadm renews a CA"

// deadline is the end of one certificate.
type deadline struct {
	object  string
	expires time.Time
	fix     string
}

// checkCertificates finds certificates of the control plane that have expired or soon will. It runs also if the API
// cannot be used, since an expired certificate is one cause of that.
func (c *cluster) checkCertificates(ctx context.Context, r *checkup.Result) {
	if c.Err != nil {
		r.Skip("needs " + idAPI)
		return
	}

	deadlines := slices.Concat(c.shownDeadline(ctx, r), c.authorityDeadline(r), c.nodeDeadlines(r))
	if len(deadlines) == 0 {
		r.Skip("no certificate of the control plane could be read")
		return
	}
	for _, d := range deadlines {
		d.judge(r, time.Now())
	}
	first := slices.MinFunc(deadlines, func(a, b deadline) int { return a.expires.Compare(b.expires) })
	r.Passf("of %s, the first expires at %s", checkup.Count(len(deadlines), "certificate"), expiry.Format(first.expires))
}

func (d deadline) judge(r *checkup.Result, now time.Time) {
	const day = 24 * time.Hour
	left, when := d.expires.Sub(now), expiry.Format(d.expires)
	switch {
	case left < 0:
		r.Fail(checkup.Finding{Object: d.object, Problem: "its certificate expired at " + when, Fix: d.fix})
	case left < expiry.WarnAhead:
		problem := fmt.Sprintf("its certificate expires in %s, at %s", checkup.Count(int(left/day), "day"), when)
		r.Warn(checkup.Finding{Object: d.object, Problem: problem, Fix: d.fix})
	default:
		r.Detailf("%s: its certificate expires at %s", d.object, when)
	}
}

func (c *cluster) shownDeadline(ctx context.Context, r *checkup.Result) []deadline {
	shown, err := apicert.Shown(ctx, c.Config)
	if err != nil {
		r.Detailf("the API server's own certificate was not read: %v", err) // the check of the API reports the fault
		return nil
	}
	return []deadline{{object: "API server " + c.Config.Host, expires: shown.NotAfter, fix: expiry.Fix}}
}

// authorityDeadline takes the CA that lasts longest, since a kubeconfig has the old one too during a rotation.
func (c *cluster) authorityDeadline(r *checkup.Result) []deadline {
	authorities, err := apicert.Authorities(c.Config)
	if err != nil {
		r.Detailf("the CA was not checked: %v", err)
	}
	if len(authorities) == 0 {
		return nil
	}
	last := slices.MaxFunc(authorities, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return []deadline{{object: "CA " + last.Subject.CommonName, expires: last.NotAfter, fix: authorityFix}}
}

// nodeDeadlines are those that the controller has noted. They cover the API servers that the doctor is not led to.
func (c *cluster) nodeDeadlines(r *checkup.Result) []deadline {
	if c.kube == nil { // the kubeconfig gave no client
		return nil
	}
	nodes, err := c.nodes()
	if err != nil {
		r.Detailf("the Nodes' annotations were not read: %v", err) // the checks of the API and of Nodes report it
		return nil
	}

	var deadlines []deadline
	for _, node := range nodes {
		if expires, known := expiry.Of(node); known {
			deadlines = append(deadlines, deadline{object: "Node " + node.Name, expires: expires, fix: expiry.Fix})
		}
	}
	if len(deadlines) == 0 {
		r.Detailf("other API servers are checked only if the controller runs with --manage-certificates")
	}
	return deadlines
}
