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

// fieldManager is cleat's name in server-side apply.
const fieldManager = "cleat-provisioner"

func tokenName(token string) string {
	id, _, _ := strings.Cut(token, ".")
	return "bootstrap-token-" + id
}

// Invite makes a server's bootstrap token valid for a time.
func (c *Client) Invite(ctx context.Context, server, token string, life time.Duration) error {
	id, secret, _ := strings.Cut(token, ".")
	data := map[string][]byte{}
	for key, value := range map[string]string{
		"description": "For server " + server + " to join; deleted when it has", "token-id": id, "token-secret": secret,
		"expiration":                     time.Now().Add(life).UTC().Format(time.RFC3339),
		"usage-bootstrap-authentication": "true", "usage-bootstrap-signing": "true",
		"auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
	} {
		data[key] = []byte(value)
	}
	object := applycorev1.Secret(tokenName(token), system).WithType(corev1.SecretTypeBootstrapToken).WithData(data)
	if _, err := c.CoreV1().Secrets(system).Apply(ctx, object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true}); err != nil {
		return fmt.Errorf("create the join token of %s: %w", server, err)
	}
	return nil
}

// Invited reports whether a token exists.
func (c *Client) Invited(ctx context.Context, token string) (bool, error) {
	_, err := c.CoreV1().Secrets(system).Get(ctx, tokenName(token), metav1.GetOptions{})
	return err == nil, ignoreNotFound(err)
}

// Withdraw deletes a token.
func (c *Client) Withdraw(ctx context.Context, token string) error {
	if err := ignoreNotFound(c.CoreV1().Secrets(system).Delete(ctx, tokenName(token), metav1.DeleteOptions{})); err != nil {
		return fmt.Errorf("delete the join token %s/%s: %w", system, tokenName(token), err)
	}
	return nil
}
