package kube

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
)

// tokenSecretName returns the name of the Secret by which Kubernetes knows a bootstrap token.
func tokenSecretName(token string) string {
	id, _, _ := strings.Cut(token, ".")
	return "bootstrap-token-" + id
}

// CreateToken makes a server's bootstrap token valid for a time, which lets the server join.
func (c *Client) CreateToken(ctx context.Context, server, token string, life time.Duration) error {
	id, secret, _ := strings.Cut(token, ".")
	data := map[string][]byte{
		"description":                    []byte("For server " + server + " to join; deleted when it has"),
		"token-id":                       []byte(id),
		"token-secret":                   []byte(secret),
		"expiration":                     []byte(time.Now().Add(life).UTC().Format(time.RFC3339)),
		"usage-bootstrap-authentication": []byte("true"),
		"usage-bootstrap-signing":        []byte("true"),
		"auth-extra-groups":              []byte("system:bootstrappers:kubeadm:default-node-token"),
	}

	object := applycorev1.Secret(tokenSecretName(token), system).WithType(corev1.SecretTypeBootstrapToken).WithData(data)
	options := metav1.ApplyOptions{FieldManager: fieldManager, Force: true}
	if _, err := c.CoreV1().Secrets(system).Apply(ctx, object, options); err != nil {
		return fmt.Errorf("create the join token of %s: %w", server, err)
	}
	return nil
}

// HasToken reports whether the cluster knows a bootstrap token.
func (c *Client) HasToken(ctx context.Context, token string) (bool, error) {
	_, err := c.CoreV1().Secrets(system).Get(ctx, tokenSecretName(token), metav1.GetOptions{})
	return err == nil, ignoreNotFound(err)
}

// DeleteToken ends a bootstrap token, if the cluster knows it.
func (c *Client) DeleteToken(ctx context.Context, token string) error {
	name := tokenSecretName(token)
	err := c.CoreV1().Secrets(system).Delete(ctx, name, metav1.DeleteOptions{})
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("delete the join token %s/%s: %w", system, name, err)
	}
	return nil
}
