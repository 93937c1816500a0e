package bootstrap

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"cleat/internal/cluster/spec"
)

func TestTheSpecsSettingsBecomeFlagsAndFiles(t *testing.T) {
	s := controlPlane(true)
	s.CPUs, s.MemoryMB = 4, 8192
	s.Group.Kubelet = `{"maxPods":50}`
	s.Cluster.FeatureGates = map[string]bool{"B": false, "A": true}
	s.Cluster.KubeadmPatches = []spec.Patch{{Target: "etcd", Type: "json", Patch: "[]"}}
	s.Cluster.APIServer = spec.APIServer{
		OIDC:        spec.OIDC{IssuerURL: "https://id.example", ClientID: "k8s", GroupsClaim: "groups"},
		AuditPolicy: `{"kind":"Policy"}`,
		Admission:   spec.Admission{Enable: []string{"AlwaysPullImages"}},
		ExtraArgs:   map[string]string{"audit-log-maxsize": "5", "note": "$(HOME)"},
	}

	flags := fmt.Sprint(ComponentsOf(s.Cluster, Protection{VerifiesKubelets: true}).APIServer.Arguments)
	for _, want := range []string{
		"{feature-gates A=true,B=false}", "{oidc-groups-prefix oidc:}", "{audit-log-maxsize 5}", "{note $$(HOME)}",
		"{enable-admission-plugins NodeRestriction,AlwaysPullImages}", "{kubelet-certificate-authority ",
	} {
		if !strings.Contains(flags, want) {
			t.Errorf("want %s in %s", want, flags)
		}
	}

	files := opened(s)
	for path, want := range map[string]string{
		auditPolicyPath:                  `{"kind":"Policy"}`,
		patchDir + "/etcd0000+json.yaml": "[]",
		patchDir + "/kubeletconfiguration0+merge.json": `"serverTLSBootstrap":true,` +
			`"kubeReserved":{"cpu":"70m","memory":"613Mi"`,
		patchDir + "/kubeletconfiguration1+merge.json": `{"maxPods":50}`,
		KubeadmConfigPath: "oidc-issuer-url",
	} {
		if !strings.Contains(files[path], want) {
			t.Errorf("want %s in %s: %s", want, path, files[path])
		}
	}
}

func TestOnlyTheControlPlaneGetsTheKeyOfTheSecrets(t *testing.T) {
	s := controlPlane(false)
	key := base64.StdEncoding.EncodeToString(s.EncryptionKey)
	if strings.Contains(fmt.Sprint(opened(worker())), key) {
		t.Error("a worker has the key")
	}

	for _, encrypts := range []bool{false, true} {
		s.Protection.EncryptsSecrets = encrypts
		config := opened(s)[EncryptionConfigPath]
		keyComesFirst := strings.Index(config, key) < strings.Index(config, "identity")
		if !strings.Contains(config, key) || keyComesFirst != encrypts {
			t.Errorf("to encrypt: %t; the configuration is %s", encrypts, config)
		}
	}
}
