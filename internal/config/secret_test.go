package config

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"testing"
)

const (
	keyBody = "hushMIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg/0123456789+ab"
	keyPEM  = "-----BEGIN PRIVATE KEY-----\n" + keyBody + "\n-----END PRIVATE KEY-----\n"
	certPEM = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"
)

func TestNoSecretIsShownWhereverItIsWritten(t *testing.T) {
	quoted := strconv.Quote
	for name, text := range map[string]string{
		"key as PEM text":          cloud + "    cert: " + quoted(certPEM) + "\n    key: " + quoted(keyPEM),
		"key with its certificate": cloud + "    cert: " + quoted(certPEM+keyPEM) + "\n    key: " + quoted(certPEM+keyPEM),
		"key among the CAs":        cloud + "    cacert: " + quoted(certPEM+keyPEM),
		"key on one line":          cloud + "    cert: c.pem\n    key: " + strings.ReplaceAll(keyPEM, "\n", " "),
		"key without its header":   cloud + "    cert: c.pem\n    key: " + keyBody,
		"key in base64":            cloud + "    cert: c.pem\n    key: " + base64.StdEncoding.EncodeToString([]byte(keyPEM)),
		"key in cloud.conf":        conf + "cert-file=c.pem\nkey-file=" + quoted(keyPEM),
		"key in an openrc file":    openrc + "export OS_CERT=c.pem\nexport OS_KEY='" + keyPEM + "'\n",
		"key as the metadata's CA": conf + "[Metadata]\nca-file=" + quoted(keyPEM),
		"password in auth-url":     conf + "auth-url=https://k8s:hush@keystone.example.test/v3",
		"lines that ran together":  conf + "region=One token=hush",
		"secret in place of an ID": "[Global]\nauth-url=https://k.example.test\n" +
			"application-credential-secret=x\napplication-credential-id=" + keyBody,
	} {
		t.Run(name, func(t *testing.T) {
			writeFiles(t, map[string]string{"f": text})
			loaded, err := Load(Source{Path: "f"})
			shown := fmt.Sprint(err)
			if err == nil {
				shown = fmt.Sprint(loaded.Settings(), loaded.Warnings, loaded.SecretFiles(),
					loaded.Global.KeyFile, loaded.Global.CertFile)
			}
			if strings.Contains(shown, "hush") || strings.Contains(shown, "LS0tLS1C") {
				t.Errorf("the secret is in: %s", shown)
			}
		})
	}
}
