package csi

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"cleat/internal/fault"
)

// Flags is the driver's command line, which is that of cinder-csi-plugin.
type Flags struct {
	endpoint, httpEndpoint   string
	cloudConfigs, cloudNames []string
	cluster                  string
	withTopology             bool
	additionalTopology       map[string]string
	controller, node         bool
	userAgents               []string

	claimAnnotations   bool
	kubeconfig, master string
	kubeQPS            float32
	kubeBurst          int
}

// keepEmptyItem makes a list flag take an empty value as one empty item, where pflag would take it as none.
type keepEmptyItem struct{ pflag.Value }

// Set implements pflag.Value. The list is parsed as CSV, in which two quotes are an empty item.
func (v keepEmptyItem) Set(text string) error { return v.Value.Set(cmp.Or(text, `""`)) }

// String implements pflag.Value. It is empty for an empty list, so that the help shows no default.
func (v keepEmptyItem) String() string { return strings.Trim(v.Value.String(), "[]") }

// NewFlags adds the driver's flags to a set.
func NewFlags(set *pflag.FlagSet) *Flags {
	f := &Flags{}
	set.StringVar(&f.endpoint, "endpoint", "",
		"The `address` to serve on: unix://PATH or tcp://HOST:PORT. Required.")
	set.StringSliceVar(&f.cloudConfigs, "cloud-config", nil,
		"The configuration `files`; a later one wins key by key. Required with the controller service.")
	set.StringSliceVar(&f.cloudNames, "cloud-name", nil,
		"The `names` of the [Global \"name\"] sections to log in to; an empty name is [Global] (default: only that).")
	names := set.Lookup("cloud-name")
	names.Value = keepEmptyItem{names.Value}
	set.StringVar(&f.cluster, "cluster", "",
		"The cluster's `name`, for the metadata of volumes and snapshots.")
	set.BoolVar(&f.withTopology, "with-topology", true,
		"Place volumes by availability zone, and report the zones of volumes and nodes.")
	set.StringToStringVar(&f.additionalTopology, "additional-topology", nil,
		"More topology segments of this node, as `key=value`.")
	set.BoolVar(&f.controller, "provide-controller-service", true,
		"Serve the controller service, which needs a cloud credential.")
	set.BoolVar(&f.node, "provide-node-service", true,
		"Serve the node service.")
	set.StringVar(&f.httpEndpoint, "http-endpoint", "",
		"The `address`, such as :8080, on which to serve /metrics over HTTP.")
	set.StringArrayVar(&f.userAgents, "user-agent", nil,
		"A `text` to put before the User-Agent of cloud requests. Repeatable.")

	set.BoolVar(&f.claimAnnotations, "pvc-annotations", false,
		"Take Cinder's scheduler hints from the annotations of PersistentVolumeClaims.")
	set.StringVar(&f.kubeconfig, "kubeconfig", "",
		"The kubeconfig `file` for --pvc-annotations; $KUBECONFIG overrides it (default: the pod's account).")
	set.StringVar(&f.master, "master", "", "The API server's `URL`, in place of the kubeconfig's.")
	set.Float32Var(&f.kubeQPS, "kube-api-qps", 5, "Requests a second to the API server.")
	set.IntVar(&f.kubeBurst, "kube-api-burst", 10, "The largest burst of requests to the API server.")

	// Manifests that were written for cinder-csi-plugin may pass these.
	set.String("nodeid", "", "")
	set.Bool("node-service-no-os-client", false, "")
	set.Duration("min-resync-period", 12*time.Hour, "")
	for _, name := range []string{"nodeid", "node-service-no-os-client", "min-resync-period"} {
		flag := set.Lookup(name)
		flag.Deprecated = "it has no effect"
		flag.Hidden = true
	}
	return f
}

// Validate finds all the faults that need no file to be read.
func (f *Flags) Validate() error {
	var problems []error
	if f.endpoint == "" {
		problems = append(problems, errors.New("--endpoint is required, for example unix:///csi/csi.sock"))
	} else if _, err := parseEndpoint(f.endpoint); err != nil {
		problems = append(problems, fmt.Errorf("--endpoint: %w", err))
	}

	if !f.controller && !f.node {
		problems = append(problems, errors.New("--provide-controller-service and --provide-node-service are both false, "+
			"which leaves nothing to serve"))
	}
	if f.controller && len(f.cloudConfigs) == 0 {
		problems = append(problems, fault.Errorf("the controller service needs --cloud-config").
			WithFix("on a node, pass --provide-controller-service=false"))
	}

	for _, key := range slices.Sorted(maps.Keys(f.additionalTopology)) {
		value := f.additionalTopology[key]
		objections := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...)
		if len(objections) > 0 {
			problems = append(problems, fmt.Errorf("--additional-topology %s=%s cannot be a Node's label: %s",
				key, value, strings.Join(objections, "; ")))
		}
	}
	return errors.Join(problems...)
}
