package infra

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"cleat/internal/cluster/spec"
	"cleat/internal/config"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// addService makes what the controller of a cluster would for a Service, and returns the load balancer's ID.
func (s *scene) addService(clusterID, subnetID string) string {
	mark := testName + "-" + clusterID
	id := simtest.ByHand(s.t, s.cloud, sim.Octavia, http.MethodPost, "/v2.0/lbaas/loadbalancers", fmt.Sprintf(
		`{"loadbalancer": {"name": "kube_service_%s_default_web", "vip_subnet_id": %q, `+
			`"tags": ["cleat.v1.created=%s/default/web/0a1b2c3d"]}}`, mark, subnetID, clusterID))
	s.cloud.AddFloatingIP(sim.FloatingIPSpec{
		PortID: s.cloud.LoadBalancer(id).VIPPortID,
		Description: "Floating IP for Kubernetes external service default/web from cluster " + mark +
			" [cleat.v1 " + clusterID + "/uid]",
	})
	return id
}

func TestADeleteRemovesAllButWhatAForeignPortNeeds(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{
		Durations: sim.LabDurations(), Nova: sim.NovaOptions{SoftDelete: true},
	}, func(t *testing.T, s *scene) {
		s.addService("another", s.cloud.Seed().SubnetID)
		s.cloud.AddFloatingIP(sim.FloatingIPSpec{Description: "kept from a Service [cleat.v1 " + s.record().ID + "/uid]"})
		s.baseline()
		s.update()
		record := s.record()
		s.addService(record.ID, record.Layout.SubnetID)
		leaving := s.addService(record.ID, record.Layout.SubnetID)
		stranger := s.cloud.AddPort(sim.PortSpec{Name: "bastion", NetworkID: record.Layout.NetworkID})
		s.cloud.Do("", sim.Octavia, http.MethodDelete, "/v2.0/lbaas/loadbalancers/"+leaving+"?cascade=true", "")

		_, err := s.tryDelete(t.Context(), false)
		wantWords(t, err, "port "+stranger.ID+" (bastion)", "did not create")
		same(t, "what stays for it", s.resourceCounts(), map[string]int{
			"network": 1, "subnet": 1, "router": 1, "port": s.resourceCounts()["port"],
		})
		s.fail("the deletion of cluster dev.k8s.local has begun")

		simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodDelete, "/v2.0/ports/"+stranger.ID, "")
		s.delete()
	}, func(c *spec.Cluster) { c.Groups[1].RootVolume = spec.RootVolume{SizeGB: 10, Type: "fast"} })
}

func TestANameIsNoProof(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cloud := sim.New(sim.Contrail())
		withKey := func(c *spec.Cluster) { c.SSH.PublicKey = testKey }
		namesake := newScene(t, cloud, "swift://clusters/theirs", small, withKey).create()
		namesake.update()
		s := newScene(t, cloud, "swift://clusters/ours", small, withKey).create()
		simtest.ByHand(t, cloud, sim.Neutron, http.MethodPost, "/v2.0/networks",
			`{"network": {"name": "`+testName+"-"+s.record().ID+`"}}`)
		s.baseline()
		s.update()
		same(t, "servers", s.resourceCounts()["server"], 2)
		s.delete()
		same(t, "the other cluster's plan", namesake.plan().Changes, nil)
	})
}

func TestWhatTheUserSuppliedStays(t *testing.T) {
	t.Parallel()
	for name, network := range map[string]func(sim.Seed) spec.Network{
		"subnet":  func(seed sim.Seed) spec.Network { return spec.Network{Subnet: seed.SubnetID} },
		"network": func(sim.Seed) spec.Network { return spec.Network{Network: "private"} },
		"network and router": func(seed sim.Seed) spec.Network {
			return spec.Network{Network: "private", Router: seed.RouterID}
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				address := s.cloud.AddFloatingIP(sim.FloatingIPSpec{})
				s.cloud.AddServer(sim.ServerSpec{Name: "neighbour"})
				simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodPost, "/v2.0/security-groups",
					`{"security_group": {"name": "monitoring"}}`)
				s.baseline()
				s.edit(func(c *spec.Cluster) {
					c.Network, c.API.FloatingIP = network(s.cloud.Seed()), address.FloatingIPAddress
					c.Groups[1].SecurityGroups = []string{"monitoring"}
				})
				s.update()
				same(t, "the address's port", s.cloud.FloatingIPs()[0].PortID, s.cloud.LoadBalancers()[0].VIPPortID)
				same(t, "a worker's security groups", len(s.cloud.Port(s.server("dev-nodes-1").PortIDs[0]).SecurityGroups), 2)
				s.delete()
			}, small)
		})
	}
}

func TestDataVolumesGoOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		const key = "cinder.csi.openstack.org/cluster"
		neighbour, id := s.cloud.AddServer(sim.ServerSpec{Name: "neighbour"}), s.record().ID
		add := func(name, cluster string) string {
			return s.cloud.AddVolume(sim.Volume{Name: name, Metadata: map[string]string{key: cluster}}).ID
		}
		data, borrowed, saved, foreign := add("data", id), add("borrowed", id), add("saved", id), add("foreign", testName)
		simtest.ByHand(t, s.cloud, sim.Cinder, http.MethodPost, "/v3/"+s.cloud.Seed().ProjectID+"/snapshots",
			`{"snapshot": {"volume_id": "`+saved+`"}}`)
		s.cloud.AttachVolume(neighbour.ID, borrowed)
		s.baseline()
		s.update()
		s.cloud.AttachVolume(s.server("dev-nodes-1").ID, data)
		s.cloud.AttachVolume(s.server("dev-nodes-1").ID, foreign)

		s.delete()
		kept := func(volumes bool) []string {
			left, err := s.tryDelete(t.Context(), volumes)
			s.ok(err)
			return slices.Sorted(slices.Values(lines(left.Changes)))
		}
		same(t, "kept", kept(false), []string{"keep volume borrowed", "keep volume data", "keep volume saved"})
		same(t, "kept of those asked for", kept(true), []string{"keep volume borrowed", "keep volume saved"})
		same(t, "the project", s.cloud.Resources(""),
			slices.DeleteFunc(s.before, func(r sim.Resource) bool { return r.ID == data }))
	}, small)
}

func TestTheCredentialGoesWithTheCluster(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.cloud.SetHook(simtest.Nth(1, simtest.Match(sim.Keystone, http.MethodPost, "application_credentials"),
			sim.Fault{LoseReply: true}))
		s.ok(s.with(t.Context(), func(ctx context.Context, p *Provisioner) error {
			issued, err := p.IssueCredential(ctx)
			if all := s.cloud.ApplicationCredentials(); err == nil &&
				(len(all) != 1 || all[0].Secret != issued.Secret.Reveal() || all[0].Unrestricted) {
				t.Errorf("it returned %s, and Keystone has %+v", issued.ID, all)
			}
			return err
		}))
		s.delete()
	}, small)
}

func TestALoginWithoutOctaviasRoleCanDoWithoutALoadBalancer(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.cloud.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", "/lbaas/"), sim.Fault{
			Status: 403, Header: http.Header{
				"Content-Type": {"application/json"},
			}, Body: `{"faultstring": "Policy does not allow this request to be performed."}`,
		}))
		wantWords(t, s.plan().Problems, "Policy does not allow", "setting api.loadBalancer to none")
		s.edit(func(c *spec.Cluster) { c.API.LoadBalancer = spec.None })
		s.update()
		s.delete()
	}, small)
}

func TestAnotherProjectsLoginIsRefused(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, sim.New(sim.Options{}), t.TempDir(), small).create()
		s.update()
		project := s.cloud.AddProject("other")
		user := s.cloud.AddUser(sim.User{Name: "other", Password: "x", ProjectIDs: []string{project.ID}})
		credential := s.cloud.AddApplicationCredential(sim.ApplicationCredential{UserID: user.ID, ProjectID: project.ID})
		var err error
		s.settings, err = config.Load(config.Source{
			Path: simtest.ConfigFile(t, s.cloud.CloudConfFor(sim.BaseURL, credential)),
		})
		s.ok(err)
		if _, err = s.tryDelete(t.Context(), false); err == nil ||
			!strings.Contains(err.Error(), "this login is for project "+project.ID) {
			t.Errorf("got %v", err)
		}
	})
}
