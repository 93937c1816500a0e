// Package expiry is the record, on a control plane Node, of when its certificates expire. The controller writes it,
// and whoever judges a cluster's health reads it.
package expiry

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Annotation holds the end of the certificate that a Node's API server shows, in RFC 3339 and UTC. kubeadm issues all
// certificates of a server together, so this one stands for them.
const Annotation = "cleat.v1/api-certificate-expires"

// WarnAhead is how long before its end a certificate is worth a warning.
const WarnAhead = 60 * 24 * time.Hour

// Fix says what to do about a control plane server whose certificates are near their end, or past it.
const Fix = "on a server that cleat built, the systemd timer cleat-renew-certificates renews 90 days ahead, " +
	`so read journalctl -u cleat-renew-certificates there, or replace the server with "cleat delete instance NAME"; ` +
	"elsewhere run kubeadm certs renew all, and restart the control plane's pods"

// Of returns when the certificate of a Node's API server expires. known is false if the Node has no readable record.
func Of(node *corev1.Node) (expires time.Time, known bool) {
	expires, err := time.Parse(time.RFC3339, node.Annotations[Annotation])
	return expires, err == nil
}

// Format returns the Annotation's value for a time.
func Format(expires time.Time) string { return expires.UTC().Format(time.RFC3339) }
