//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"cleat/internal/lb/frontend"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/responder"
)

const (
	parametersCRD    = "crd/loadbalancerparameters.cleat.internal"
	parametersPrefix = `{apiVersion: cleat.internal/v1, kind: LoadBalancerParameters, metadata: {name: office}, spec: `
)

// wantRights checks what the controller may do. A key holds the arguments of "kubectl auth can-i".
func (u chartUser) wantRights(t *testing.T, rights map[string]bool) {
	t.Helper()
	for question, want := range rights {
		args := append([]string{"auth", "can-i"}, strings.Fields(question)...)
		args = append(args, "--as=system:serviceaccount:kube-system:cleat-controller", "--kubeconfig="+u.kubeconfig)
		answer, _ := labTool(t, "kubectl", args...).Output() // the status repeats the answer
		wantEqual(t, question, map[bool]string{true: "yes", false: "no"}[want], strings.TrimSpace(string(answer)))
	}
}

func TestChartTurnsOnGatewaysAndIngressesInAnOldRelease(t *testing.T) {
	t.Parallel()
	server := kubetest.Start(t)
	kubetest.InstallGatewayAPI(t, server)
	u := chartUser{server.Kubeconfig}
	u.deploy(t, firstChart, "--set=image=x,csi.enabled=false")
	u.deploy(t, chart, "--reuse-values")
	u.wantRights(t, map[string]bool{"list secrets -A": false, "create services -A": false, "list ingresses -A": false})

	u.deploy(t, chart, "--reuse-values", "--set=ingress.enabled=true,secretNamespaces={default}")
	u.wantField(t, "ingressclass/cleat", ".spec.controller", frontend.IngressController)
	u.wantRights(t, map[string]bool{
		"watch secrets -n default": true, "watch secrets -n kube-system": false, "create services -A": true,
		"patch ingresses --subresource=status -A": true, "list gateways -A": false,
	})

	u.deploy(t, chart, "--reuse-values", "--set=gateway.enabled=true,gateway.class.parameters=office",
		"--set-json=secretNamespaces=[]")
	u.wantField(t, "gatewayclass/cleat", ".spec", `{controllerName: `+frontend.GatewayController+`,
		parametersRef: {group: cleat.internal, kind: LoadBalancerParameters, namespace: kube-system, name: office}}`)
	u.wantRights(t, map[string]bool{
		"watch secrets -A": true, "patch gateways -A": true, "watch loadbalancerparameters -A": true,
		"patch httproutes --subresource=status -A": true, "patch httproutes -A": false,
	})

	t.Run("the responder has a port for each answer", func(t *testing.T) {
		var ports []string
		for _, port := range responder.Ports() {
			ports = append(ports, fmt.Sprintf("{name: %s, protocol: %s, port: %d, targetPort: %[3]d}",
				port.Answer, port.Protocol, port.Number))
		}
		u.wantField(t, "service/cleat-responder", ".spec.ports[*]", strings.Join(ports, ", "))
		u.wantField(t, "deployment/cleat-responder", "..containerPort", fmt.Sprint(responder.HealthPort))
		u.wantField(t, "deployment/cleat-responder", ".spec.replicas", "2")
		u.wantField(t, "poddisruptionbudget/cleat-responder", ".spec.maxUnavailable", "1")
	})

	t.Run("the schema refuses mistakes", func(t *testing.T) {
		for spec, want := range map[string]string{
			`{internel: true}`:             "internel",
			`{members: pods}`:              "NodePorts",
			`{sourceRanges: [192.0.2.1]}`:  "cidr",
			`{timeouts: {clientData: -1}}`: "clientData",
		} {
			cmd := labTool(t, "kubectl", "create", "-f", "-", "--kubeconfig="+u.kubeconfig)
			cmd.Stdin = strings.NewReader("---\n" + parametersPrefix + spec + "}")
			if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
				t.Errorf("%s: want an error with %q, got %v: %s", spec, want, err, output)
			}
		}
	})

	uninstall := func(t *testing.T) {
		feed(t, "", labTool(t, "helm", "uninstall", "cleat", "--namespace=kube-system", "--kubeconfig="+u.kubeconfig))
	}
	t.Run("parameters and classes outlast the release", func(t *testing.T) {
		u.kubectl(t, parametersPrefix+`{sourceRanges: [192.0.2.0/24, "2001:db8::/32"]}}`, "create -f -")
		uninstall(t)
		u.wantField(t, "loadbalancerparameters,gatewayclasses,ingressclasses", ".items[*].metadata.name",
			"office, cleat, cleat")
		u.deploy(t, chart, "--set=image=x,gateway.enabled=true,ingress.enabled=true")
	})

	t.Run("a CRD that was applied by hand is left alone", func(t *testing.T) {
		uninstall(t)
		u.kubectl(t, "", "delete "+parametersCRD)
		u.kubectl(t, "", "apply -f "+chart+"/files/loadbalancerparameters.yaml")
		u.deploy(t, chart, "--set=image=x,ingress.enabled=true,responder.enabled=false")
		u.wantField(t, parametersCRD, ".metadata.labels", "")
		u.wantField(t, "deployments", ".items[*].metadata.name", "cleat-controller, cleat-csi-controller")
	})
}
