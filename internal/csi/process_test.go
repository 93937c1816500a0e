package csi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const nodeOnly = "--provide-controller-service=false"

func TestWrongFlags(t *testing.T) {
	for line, says := range map[string]string{
		"":                               "--endpoint is required",
		"--endpoint=/csi/csi.sock":       "neither unix://PATH nor tcp://HOST:PORT",
		"--endpoint=unix://":             "neither unix://PATH nor tcp://HOST:PORT",
		"--endpoint=unix://csi/csi.sock": "needs --cloud-config",
		"--endpoint=unix://a " + nodeOnly + " --provide-node-service=false":   "nothing to serve",
		"--endpoint=unix://a " + nodeOnly + " --additional-topology=rack":     "key=value",
		"--endpoint=unix://a " + nodeOnly + " --additional-topology=rack=a/b": "cannot be a Node's label",
	} {
		_, err := parseFlags(strings.Fields(line))
		wantText(t, fmt.Sprint(err), says)
	}
}

func TestFaultsAtStart(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	conf, kept := "--cloud-config="+s.conf, simtest.ConfigFile(t, "precious")
	for says, args := range map[string][]string{
		"missing.conf":      {conf, "--cloud-config=" + s.dir + "/missing.conf"},
		`cloud "west"`:      {conf, "--cloud-name=west"},
		"401":               {conf, "--cloud-config=" + simtest.ConfigFile(t, "[Global]\npassword=wrong\n")},
		`region "Atlantis"`: {conf, "--cloud-config=" + simtest.ConfigFile(t, "[Global]\nregion=Atlantis\n")},
		"--http-endpoint":   {conf, "--http-endpoint=127.0.0.1:port"},
		"--kubeconfig":      {conf, "--pvc-annotations", "--kubeconfig=" + s.dir + "/missing"},
		"is not a socket":   {nodeOnly, "--endpoint=unix://" + kept},
	} {
		wantText(t, fmt.Sprint(errOf(s.try(args...))), says)
	}
	same(t, "the file in the socket's place", string(must(os.ReadFile(kept))(t)), "precious")
}

func TestEndpoints(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	probe := func(d *running) {
		t.Helper()
		same(t, "ready", must(d.Probe(t.Context(), &spec.ProbeRequest{}))(t).GetReady().GetValue(), true)
	}
	probe(s.start(nodeOnly, "--endpoint=tcp://127.0.0.1:0"))

	// In a rolling update the old process may end after the new one has taken the path.
	socket := filepath.Join(s.dir, "csi.sock")
	old, next := s.start(nodeOnly, "--endpoint=unix://"+socket), s.start(nodeOnly, "--endpoint=unix:/"+socket)
	same(t, "the address without its leading slash", next.target, old.target)
	check(t, old.stop())
	probe(next)
}

func TestServicesOfEachDeployment(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	conf := "--cloud-config=" + s.conf
	for name, c := range map[string]struct {
		args             []string
		controller, node codes.Code
	}{
		"both, as in kops": {args: []string{
			conf, "--cluster=kubernetes", "--nodeid=x", "--node-service-no-os-client", "--min-resync-period=1h",
		}},
		"controller": {args: []string{conf, "--provide-node-service=false"}, node: codes.Unimplemented},
		"node":       {args: []string{conf, nodeOnly}, controller: codes.Unimplemented},
		"node without its file": {
			args:       []string{"--cloud-config=" + s.dir + "/missing.conf", nodeOnly},
			controller: codes.Unimplemented,
		},
	} {
		s.cloud.ResetRequests()
		d := s.start(c.args...)
		same(t, name, must(d.GetPluginInfo(t.Context(), &spec.GetPluginInfoRequest{}))(t),
			&spec.GetPluginInfoResponse{Name: "cinder.csi.openstack.org", VendorVersion: "2.0.0@v9.9.9"})
		wantCode(t, errOf(d.ListVolumes(t.Context(), &spec.ListVolumesRequest{})), c.controller)
		info, err := d.NodeGetInfo(t.Context(), &spec.NodeGetInfoRequest{})
		wantCode(t, err, c.node)
		if err == nil {
			same(t, name+": node ID", info.GetNodeId(), s.server)
		}
		same(t, name+": called the cloud", len(s.cloud.Requests()) > 0, c.controller == codes.OK)
		check(t, d.stop())
	}
}

func TestTheControllerNeedsNoMetadata(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	check(t, os.RemoveAll(s.dir+"/drive"))
	d := s.start("--cloud-config=" + s.conf)
	must(d.CreateVolume(t.Context(), claim("pvc")))(t)
	wantCode(t, errOf(d.NodeGetInfo(t.Context(), &spec.NodeGetInfoRequest{})),
		codes.Unavailable, "configDrive", "[Metadata] config-drive")
}

func TestTopologyFlags(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	for i, c := range []struct {
		args   []string
		node   *spec.Topology
		volume []*spec.Topology
	}{
		{nil, inZones("az2")[0], inZones("az2")},
		{[]string{"--with-topology=false", "--additional-topology=rack=r1"}, nil, nil},
		{
			[]string{"--additional-topology=rack=r1,example.org/row=2", "--additional-topology=" + ZoneKey + "=other"},
			&spec.Topology{Segments: params{"rack": "r1", "example.org/row": "2", ZoneKey: "other"}}, inZones("az2"),
		},
	} {
		d := s.start(append(c.args, "--cloud-config="+s.conf)...)
		same(t, "the node", must(d.NodeGetInfo(t.Context(), &spec.NodeGetInfoRequest{}))(t).GetAccessibleTopology(), c.node)
		created := must(d.CreateVolume(t.Context(), claim(fmt.Sprint(i), within("az2"))))(t)
		same(t, "the volume", created.GetVolume().GetAccessibleTopology(), c.volume)
		offered := must(d.GetPluginCapabilities(t.Context(), &spec.GetPluginCapabilitiesRequest{}))(t).String()
		wantText(t, offered, "CONTROLLER_SERVICE", "ONLINE", "OFFLINE")
		same(t, "topology is offered", strings.Contains(offered, "VOLUME_ACCESSIBILITY_CONSTRAINTS"), c.node != nil)
	}
}

func TestLaterFileWins(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	first := simtest.ConfigFile(t,
		"[Global]\npassword=wrong\n[BlockStorage]\nnode-volume-attach-limit=5\nignore-volume-az=true\n")
	last := simtest.ConfigFile(t, "[BlockStorage]\nnode-volume-attach-limit=7\n")
	d := s.start("--cloud-config="+first+","+s.conf, "--cloud-config="+last)
	same(t, "the limit", must(d.NodeGetInfo(t.Context(), &spec.NodeGetInfoRequest{}))(t).GetMaxVolumesPerNode(), 7)
	created := must(d.CreateVolume(t.Context(), claim("pvc", within("az3", "az1"))))(t)
	same(t, "the topology", created.GetVolume().GetAccessibleTopology(), inZones("az3", "az1"))
}

func TestClusterAgentMetricsAndLog(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	d := s.start("--cloud-config="+s.conf, "--cluster=prod",
		"--user-agent=a,1", "--user-agent=b", "--http-endpoint=127.0.0.1:0")
	request := claim("pvc")
	request.Secrets = params{"cloud": "hush-1"}
	wantCode(t, errOf(d.CreateVolume(t.Context(), request)), codes.InvalidArgument)
	request.Secrets = params{"password": "hush-2"}
	request.VolumeCapabilities[0].GetMount().MountFlags = []string{"pass=hush-3"}
	must(d.CreateVolume(t.Context(), request))(t)

	same(t, "metadata", s.cloud.Volumes()[0].Metadata, clusterMark())
	for _, r := range s.cloud.Requests() {
		if !strings.HasPrefix(r.UserAgent, "b a,1 cleat-csi/v9.9.9") {
			t.Errorf("%s has the User-Agent %q", r, r.UserAgent)
		}
	}
	wantText(t, d.metrics(t),
		`openstack_api_requests_total{request="volume_create"} 1`,
		`openstack_api_request_duration_seconds_count{request="volume_get"}`)
	log := d.log.String()
	wantText(t, log, `msg="A call failed" method=CreateVolume name=pvc code=InvalidArgument`, `msg="Created a volume"`)
	if strings.Contains(log, "hush") || strings.Contains(log, s.cloud.Seed().Password) {
		t.Errorf("a secret is in the log:\n%s", log)
	}
}

func TestEachServiceTellsItsVersion(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	for _, only := range []string{"--provide-node-service=false", "--provide-controller-service=false"} {
		d := s.start("--cloud-config="+s.conf, "--http-endpoint=127.0.0.1:0", only)
		wantText(t, d.metrics(t), "cleat_build_info{", `version="v9.9.9"} 1`)
		wantText(t, d.log.String(), `msg="Starting the CSI driver" version=v9.9.9`)
	}
}

func (d *running) metrics(t *testing.T) string {
	t.Helper()
	answer, err := http.Get("http://" + d.log.address("Serving metrics") + "/metrics")
	check(t, err)
	defer answer.Body.Close()
	return string(must(io.ReadAll(answer.Body))(t))
}

func TestNamedClouds(t *testing.T) {
	t.Parallel()
	east, west := newTestbed(t, sim.Options{}), newTestbed(t, sim.Options{RandomSeed: 1})
	named := func(s *testbed, name string) string {
		text := strings.Replace(string(must(os.ReadFile(s.conf))(t)), "[Global]", `[Global "`+name+`"]`, 1)
		return "--cloud-config=" + simtest.ConfigFile(t, text)
	}
	d := east.start(named(east, "east"), named(west, "west"),
		`--cloud-name="east"`, "--cloud-name=west,east", "--http-endpoint=127.0.0.1:0")
	wantCode(t, errOf(d.CreateVolume(t.Context(), claim("pvc"))), codes.InvalidArgument,
		`["east" "west"]`, "add an empty --cloud-name=")
	must(d.CreateVolume(t.Context(), claim("pvc", inCloud("west"))))(t)
	same(t, "volumes in east and west", []int{len(east.cloud.Volumes()), len(west.cloud.Volumes())}, []int{0, 1})
	wantText(t, d.metrics(t),
		`openstack_api_requests_total{cloud="west",request="volume_create"} 1`,
		`cleat_credential_valid{cloud="east"} 1`)
}

// The volumes from before a second cloud was added have no Secret, and must go on working.
func TestAnEmptyCloudNameServesGlobalBesideNamedClouds(t *testing.T) {
	t.Parallel()
	first, west := newTestbed(t, sim.Options{}), newTestbed(t, sim.Options{RandomSeed: 1})
	westConf := strings.Replace(string(must(os.ReadFile(west.conf))(t)), "[Global]", `[Global "west"]`, 1)
	d := first.start("--cloud-config="+first.conf, "--cloud-config="+simtest.ConfigFile(t, westConf),
		"--cloud-name=", "--cloud-name=west")

	must(d.CreateVolume(t.Context(), claim("old")))(t)
	must(d.CreateVolume(t.Context(), claim("new", inCloud("west"))))(t)
	same(t, "volumes in each cloud", []int{len(first.cloud.Volumes()), len(west.cloud.Volumes())}, []int{1, 1})
}

func TestClaimAnnotationsFromRealAPIServer(t *testing.T) {
	t.Parallel()
	s, cluster := newTestbed(t, sim.Options{}), kubetest.Start(t)
	near := s.cloud.AddVolume(sim.Volume{Name: "near"}).ID
	must(cluster.Client.CoreV1().PersistentVolumeClaims("default").Create(t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "data", Annotations: params{"cinder.csi.openstack.org/affinity": "near"}},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			},
		},
	}, metav1.CreateOptions{}))(t)
	reader := kubetest.AddUser(t, cluster, "reader", []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"persistentvolumeclaims"}, Verbs: []string{"get"}},
	})
	stranger := kubetest.AddUser(t, cluster, "stranger", nil)
	affinity := func(name, claimName string, args ...string) (string, error) {
		response, err := s.start(append(args, "--cloud-config="+s.conf, "--kube-api-qps=20", "--kube-api-burst=40")...).
			CreateVolume(t.Context(), claim(name, class(params{claimNamespaceKey: "default", claimNameKey: claimName})))
		return response.GetVolume().GetVolumeContext()["affinity"], err
	}
	const on = "--pvc-annotations"
	same(t, "with the flag", must(affinity("a", "data", on, "--kubeconfig="+reader.Kubeconfig))(t), near)
	same(t, "without the flag", must(affinity("b", "data", "--kubeconfig="+reader.Kubeconfig))(t), "")
	same(t, "of a missing claim", must(affinity("c", "gone", on, "--kubeconfig="+reader.Kubeconfig))(t), "")
	wantCode(t, errOf(affinity("d", "data", on, "--kubeconfig="+stranger.Kubeconfig)),
		codes.Unavailable, "default/data", "forbidden")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "another server", http.StatusForbidden)
	}))
	defer other.Close()
	wantCode(t, errOf(affinity("e", "data", on, "--kubeconfig="+reader.Kubeconfig, "--master="+other.URL)),
		codes.Unavailable, "another server")
	s.env["KUBECONFIG"] = reader.Kubeconfig
	same(t, "with $KUBECONFIG", must(affinity("f", "data", on, "--kubeconfig="+stranger.Kubeconfig))(t), near)
}
