package node

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const unknownUUID = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"

// rig is Instances with the real client, against a simulated cloud, on a fake clock.
type rig struct {
	*Instances
	t      *testing.T
	sim    *sim.Cloud
	events *record.FakeRecorder
}

func runSim(t *testing.T, name string, options sim.Options, moreConfig string, test func(*testing.T, *rig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			cloud := sim.New(options)
			settings, err := config.Load(config.Source{Path: simtest.ConfigFile(t, cloud.CloudConf(sim.BaseURL)+moreConfig)})
			if err != nil {
				t.Fatal(err)
			}
			client, err := openstack.Connect(t.Context(), settings, openstack.Options{Transport: cloud})
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			cloud.ResetRequests()
			events := record.NewFakeRecorder(1000)
			instances := NewInstances(t.Context(), Options{Cloud: client, Config: settings, Events: events})
			test(t, &rig{Instances: instances, t: t, sim: cloud, events: events})
		})
	})
}

// newNode is a Node as a kubelet registers it.
func newNode(name string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec:       v1.NodeSpec{Taints: []v1.Taint{{Key: cloudapi.TaintExternalCloudProvider}}},
	}
}

// knownNode is a Node that has been initialised.
func knownNode(name, providerID string) *v1.Node {
	node := newNode(name)
	node.Spec = v1.NodeSpec{ProviderID: providerID}
	return node
}

// addKnown adds servers, and returns their initialised Nodes.
func (s *rig) addKnown(count int) (nodes []*v1.Node, servers []sim.Server) {
	for i := range count {
		server := s.sim.AddServer(sim.ServerSpec{Name: fmt.Sprint("worker-", i)})
		nodes = append(nodes, knownNode(server.Name, "openstack:///"+server.ID))
		servers = append(servers, server)
	}
	return nodes, servers
}

// expectManyNodes makes enough demand for servers to be read from a list.
func (s *rig) expectManyNodes() {
	for i := range 10 {
		s.Expect(newNode(fmt.Sprint("expected-", i)))
	}
}

func (s *rig) metadata(node *v1.Node) *cloudprovider.InstanceMetadata {
	s.t.Helper()
	metadata, err := s.InstanceMetadata(s.t.Context(), node)
	if err != nil {
		s.t.Fatal(err)
	}
	return metadata
}

// verdicts says, by Node name, after how long a Node was first removed or found shut down.
type verdicts struct {
	removed, shutDown map[string]time.Duration
}

// monitor does for a while what the node lifecycle controller does with Nodes that are not Ready.
func (s *rig) monitor(duration time.Duration, nodes ...*v1.Node) verdicts {
	got := verdicts{removed: map[string]time.Duration{}, shutDown: map[string]time.Duration{}}
	var mu sync.Mutex
	start := time.Now()
	note := func(into map[string]time.Duration, node *v1.Node) {
		mu.Lock()
		defer mu.Unlock()
		if _, seen := into[node.Name]; !seen {
			into[node.Name] = time.Since(start)
		}
	}
	for time.Since(start) < duration {
		var pass sync.WaitGroup
		for _, node := range nodes {
			pass.Go(func() {
				removed, shutDown := s.examine(node)
				if removed {
					note(got.removed, node)
				}
				if shutDown {
					note(got.shutDown, node)
				}
			})
		}
		pass.Wait()
		time.Sleep(5 * time.Second)
	}
	return got
}

// examine asks about one Node as the node lifecycle controller does. An error changes nothing.
func (s *rig) examine(node *v1.Node) (removed, shutDown bool) {
	exists, err := s.InstanceExists(s.t.Context(), node)
	if err != nil {
		return false, false
	}
	if !exists {
		return true, false
	}
	shutDown, err = s.InstanceShutdown(s.t.Context(), node)
	return false, shutDown && err == nil
}

func (s *rig) wantKept(duration time.Duration, nodes ...*v1.Node) {
	s.t.Helper()
	if got := s.monitor(duration, nodes...); len(got.removed) > 0 {
		s.t.Errorf("removed %v, want none", got.removed)
	}
}

func (s *rig) wantRequests(limit int) {
	s.t.Helper()
	if requests := s.sim.Requests(); len(requests) > limit {
		s.t.Errorf("%d requests, want at most %d:\n%v", len(requests), limit, requests)
	}
}

func (s *rig) wantEvent(parts ...string) {
	s.t.Helper()
	select {
	case event := <-s.events.Events:
		for _, part := range parts {
			if !strings.Contains(event, part) {
				s.t.Errorf("Event %q lacks %q", event, part)
			}
		}
	default:
		s.t.Errorf("no Event, want one with %q", parts)
	}
}

// novaDenies is Nova's own answer for a server that does not exist, and a list without any.
func novaDenies(request sim.Request) sim.Fault {
	switch {
	case request.Service != sim.Nova:
		return sim.Fault{}
	case strings.HasSuffix(request.Path, "/detail"):
		return sim.Fault{Status: http.StatusOK, Body: `{"servers": []}`}
	default:
		return sim.Fault{
			Status: http.StatusNotFound,
			Body:   `{"itemNotFound": {"code": 404, "message": "Instance x could not be found."}}`,
		}
	}
}

func down(service sim.Service, pathPart string) sim.Hook {
	return simtest.Always(simtest.Match(service, "", pathPart), sim.Fault{Status: http.StatusServiceUnavailable})
}
