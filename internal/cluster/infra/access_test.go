package infra

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"cleat/internal/cluster/spec"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func admit(prefix string) func(*spec.Cluster) {
	return func(c *spec.Cluster) { c.API.Access = []string{prefix} }
}

// apiRules lists the ranges that the control plane's group admits to the API.
func (s *scene) apiRules() []string {
	return slices.DeleteFunc(s.rules("-control-plane"), func(rule string) bool { return !strings.Contains(rule, "6443") })
}

var narrowedRules = []string{"tcp 6443-6443 10.16.0.0/20", "tcp 6443-6443 192.0.2.0/24"}

func TestARuleWhoseDeleteIsDeniedIsNotForgotten(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Extensions: sim.ExtensionsWithout("standard-attr-description")}, func(t *testing.T, s *scene) {
		s.update()
		s.edit(admit("192.0.2.0/24"))
		s.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, http.MethodDelete, "/security-group-rules"),
			sim.Fault{Deny: true}))
		s.fail("the rules of security group")

		s.cloud.SetHook(nil)
		s.update()
		same(t, "rules", s.apiRules(), narrowedRules)
	}, small)
}

func TestARuleFromAfterTheBackupIsStillRemoved(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		backup := s.record()
		s.edit(admit("0.0.0.0/0"))
		s.update()
		s.restore(backup)

		s.edit(admit("192.0.2.0/24"))
		s.update()
		same(t, "rules", s.apiRules(), narrowedRules)
	}, small, admit("198.51.100.0/24"))
}

func TestAnUnmarkedRuleThatOpensTheAPIIsNamedAfterARestore(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Extensions: sim.ExtensionsWithout("standard-attr-description")}, func(t *testing.T, s *scene) {
		backup := s.record()
		s.update()
		s.restore(backup)
		s.edit(admit("192.0.2.0/24"))
		wantWords(t, s.plan().Warnings, "admits anyone to port 6443")
	}, small)
}

func TestTheAPIGetsItsAddressOnlyAfterItsAccessIsNarrowed(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		cloud     sim.Options
		narrowing func(sim.Request) bool
	}{
		"listener": {sim.Options{}, simtest.Match(sim.Octavia, http.MethodPut, "/listeners")},
		"ovn": {
			sim.Options{DefaultProvider: "ovn"}, simtest.Match(sim.Neutron, http.MethodDelete, "/security-group-rules"),
		},
		"no load balancers": {sim.NoLoadBalancers(), simtest.Match(sim.Neutron, http.MethodDelete, "/security-group-rules")},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, test.cloud, func(t *testing.T, s *scene) {
				s.update()
				simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodPut, "/v2.0/floatingips/"+s.cloud.FloatingIPs()[0].ID,
					`{"floatingip": {"port_id": null}}`)
				s.edit(admit("192.0.2.0/24"))
				s.cloud.SetHook(simtest.Always(test.narrowing, sim.Fault{Status: http.StatusForbidden}))
				s.fail("403")
				same(t, "the address's port while the API is open to all", s.cloud.FloatingIPs()[0].PortID, "")

				s.cloud.SetHook(nil)
				s.update()
				same(t, "the address is attached", s.cloud.FloatingIPs()[0].PortID != "", true)
			}, small)
		})
	}
}

func TestAMemberThatAUserAddedStays(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		simtest.ByHand(t, s.cloud, sim.Octavia, http.MethodPost,
			"/v2.0/lbaas/pools/"+s.cloud.LoadBalancers()[0].Pools[0].ID+"/members",
			`{"member": {"name": "standby", "address": "10.16.0.200", "protocol_port": 6443}}`)
		s.updateOnlyTheState()
		wantWords(t, s.plan().Warnings, "10.16.0.200:6443")
	}, small)
}

func TestAnAddressThatTheSpecOnceNamedOutlivesAnOlderBackup(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		backup, address := s.record(), s.cloud.FloatingIPs()[0]
		s.edit(func(c *spec.Cluster) { c.API.FloatingIP = address.FloatingIPAddress })
		s.update()

		s.restore(backup)
		s.edit(func(c *spec.Cluster) { c.API.FloatingIP = "" })
		s.updateOnlyTheState()
		_, err := s.tryDelete(t.Context(), false)
		s.ok(err)
		same(t, "what stays", s.resourceCounts(), map[string]int{"floatingip": 1})
	}, small)
}

func TestAnAddressThatTheOperatorGaveBackIsNotReleased(t *testing.T) {
	t.Parallel()
	play(t, sim.NoLoadBalancers(), func(t *testing.T, s *scene) {
		s.update()
		address := s.cloud.FloatingIPs()[0]
		simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodDelete, "/v2.0/floatingips/"+address.ID, "")
		s.cloud.AddFloatingIP(sim.FloatingIPSpec{Address: address.FloatingIPAddress})

		s.update()
		same(t, "the address's port", s.cloud.FloatingIPs()[0].PortID, address.PortID)
		_, err := s.tryDelete(t.Context(), false)
		s.ok(err)
		same(t, "what stays", s.resourceCounts(), map[string]int{"floatingip": 1})
	}, small)
}

func TestAnAddressThatAUserPutOnTheAPIIsUsedAndKept(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		allocated := s.cloud.FloatingIPs()[0]
		users := s.cloud.AddFloatingIP(sim.FloatingIPSpec{})
		simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodDelete, "/v2.0/floatingips/"+allocated.ID, "")
		simtest.ByHand(t, s.cloud, sim.Neutron, http.MethodPut, "/v2.0/floatingips/"+users.ID,
			fmt.Sprintf(`{"floatingip": {"port_id": %q}}`, allocated.PortID))

		s.updateOnlyTheState()
		same(t, "the API's address", s.record().Layout.PublicAddress.String(), users.FloatingIPAddress)
		_, err := s.tryDelete(t.Context(), false)
		s.ok(err)
		same(t, "what stays", s.resourceCounts(), map[string]int{"floatingip": 1})
	}, small)
}
