package kubetest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"cleat/internal/localkube"
)

// InstallGatewayAPI installs resources of Gateway API's standard channel, such as "httproutes", in the release that
// go.mod names. Without any, it installs all that cleat reads.
func InstallGatewayAPI(t testing.TB, cluster *localkube.Cluster, resources ...string) {
	t.Helper()
	if len(resources) == 0 {
		resources = strings.Fields(
			"gatewayclasses gateways httproutes grpcroutes tlsroutes tcproutes udproutes referencegrants backendtlspolicies")
	}
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").
		Output()
	if err != nil {
		t.Fatalf("find the module of Gateway API: %v", err)
	}

	directory := filepath.Join(strings.TrimSpace(string(module)), "config", "crd", "standard")
	var files []string
	for _, resource := range resources {
		files = append(files, filepath.Join(directory, "gateway.networking.k8s.io_"+resource+".yaml"))
	}
	InstallCRDs(t, cluster, files...)
}

// InstallCRDs creates the CustomResourceDefinition in each file, and waits until its version v1 is served.
func InstallCRDs(t testing.TB, cluster *localkube.Cluster, files ...string) {
	t.Helper()
	client, err := dynamic.NewForConfig(cluster.Config)
	if err != nil {
		t.Fatal(err)
	}
	definitions := client.Resource(schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	})

	var resources []schema.GroupVersionResource
	for _, file := range files {
		text, err := os.ReadFile(filepath.Clean(file))
		if err != nil {
			t.Fatal(err)
		}
		var definition unstructured.Unstructured
		if err := yaml.Unmarshal(text, &definition); err != nil {
			t.Fatalf("read %s: %v", file, err)
		}
		if _, err := definitions.Create(t.Context(), &definition, metav1.CreateOptions{}); err != nil {
			t.Fatalf("install %s: %v", file, err)
		}
		resources = append(resources, schema.ParseGroupResource(definition.GetName()).WithVersion("v1"))
	}

	for _, resource := range resources {
		Eventually(t, resource.Resource+" to be served", func(ctx context.Context) error {
			_, err := client.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1})
			return err
		})
	}
}
