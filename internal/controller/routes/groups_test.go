package routes

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func manageGroups(options *Options) { options.ManageSecurityGroups = true }

// blockedEvents returns the message of each time that a Node was warned.
func blockedEvents(t *testing.T, kube kubernetes.Interface) []string {
	return eventsOf(t, kube, reasonBlocked)
}

func eventsOf(t *testing.T, kube kubernetes.Interface, reason string) (messages []string) {
	events, err := kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
	check(t, err)
	for _, event := range events.Items {
		if event.Reason == reason {
			messages = append(messages, slices.Repeat([]string{event.Message}, int(event.Count))...)
		}
	}
	return messages
}

func admitPodsByHand(t *testing.T, cloud *sim.Cloud, groupID string) {
	simtest.ByHand(t, cloud, sim.Neutron, http.MethodPost, "/v2.0/security-group-rules",
		`{"security_group_rule": {"security_group_id": "`+groupID+`", "direction": "ingress", `+
			`"remote_ip_prefix": "10.244.0.0/16"}}`)
}

func TestGroupsThatKeepPodsOutGetAnEventWithTheRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube, cloud := fake.NewClientset(), sim.New(sim.Options{TokenLife: 24 * time.Hour})
		server := join(t, kube, cloud, 1)
		group := cloud.Port(server.PortIDs[0]).SecurityGroups[0]
		start(t, kube, cloud, 0)
		time.Sleep(time.Minute)
		if got := blockedEvents(t, kube); len(got) > 0 {
			t.Errorf("a lone Node got %q", got)
		}

		join(t, kube, cloud, 2)
		time.Sleep(20 * time.Minute)
		rule := "openstack security group rule create --ingress --ethertype IPv4 --protocol any " +
			"--remote-ip 10.244.0.0/16 " + group
		if got := blockedEvents(t, kube); len(got) != 2 || !strings.HasSuffix(got[0], rule) {
			t.Errorf("the Events are %q", got)
		}

		admitPodsByHand(t, cloud, group)
		join(t, kube, cloud, 3)
		time.Sleep(time.Hour)
		if got := blockedEvents(t, kube); len(got) != 2 {
			t.Errorf("with the rule, the Events are %q", got)
		}
	})
}

func TestPodsThatGetThroughCauseNoEventAndNoGroup(t *testing.T) {
	for name, options := range map[string]sim.Options{
		"agents": {Extensions: append(sim.DefaultExtensions(), "dvr")},
		"a rule": {},
	} {
		synctest.Test(t, func(t *testing.T) {
			kube, cloud := fake.NewClientset(), sim.New(options)
			join(t, kube, cloud, 1)
			server := join(t, kube, cloud, 2)
			group := cloud.Port(server.PortIDs[0]).SecurityGroups[0]
			if name == "a rule" {
				admitPodsByHand(t, cloud, group)
			}

			start(t, kube, cloud, 0, manageGroups)
			time.Sleep(time.Minute)
			if got := blockedEvents(t, kube); len(got)+len(cloud.SecurityGroups()) > 0 {
				t.Errorf("%s: the Events %q, and %d groups", name, got, len(cloud.SecurityGroups()))
			}
		})
	}
}

func TestAManagedGroupAdmitsThePods(t *testing.T) {
	for _, options := range []sim.Options{{}, {StatelessGroups: true}} {
		synctest.Test(t, func(t *testing.T) { testManagedGroup(t, options) })
	}
}

func testManagedGroup(t *testing.T, options sim.Options) {
	kube, cloud := fake.NewClientset(), sim.New(options)
	servers := []sim.Server{join(t, kube, cloud, 1), join(t, kube, cloud, 2)}
	start(t, kube, cloud, 0, manageGroups)
	time.Sleep(time.Minute)
	servers = append(servers, join(t, kube, cloud, 3))
	time.Sleep(time.Minute)
	check(t, kube.CoreV1().Nodes().Delete(t.Context(), "node-1", metav1.DeleteOptions{}))
	time.Sleep(time.Minute)

	groups := cloud.SecurityGroups()
	if len(groups) != 1 || len(groups[0].Rules) != 1 || groups[0].Rules[0].RemoteIPPrefix != "10.244.0.0/16" {
		t.Fatalf("the groups are %+v", groups)
	}
	for i, server := range servers {
		if has := slices.Contains(cloud.Port(server.PortIDs[0]).SecurityGroups, groups[0].ID); has != (i > 0) {
			t.Errorf("%s has the group: %t", server.Name, has)
		}
	}

	if got := eventsOf(t, kube, reasonAdmitted); len(got) != len(servers) {
		t.Errorf("want an Event for each Node, got %q", got)
	}

	cloud.ResetRequests()
	time.Sleep(20 * time.Minute)
	if writes, events := cloud.Requests().Writes(), blockedEvents(t, kube); len(writes)+len(events) > 0 {
		t.Errorf("the Events %q, and at rest the writes:\n%s", events, writes)
	}
}

func TestAManagedGroupIsMadeOnceAfterALostReplyWhileReadsAreBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lag := map[sim.Service]time.Duration{sim.Neutron: 20 * time.Second}
		kube, cloud := fake.NewClientset(), sim.New(sim.Options{ReadLag: lag})
		join(t, kube, cloud, 1)
		server := join(t, kube, cloud, 2)
		time.Sleep(time.Minute)
		creates := simtest.Match(sim.Neutron, http.MethodPost, "/security-groups")
		cloud.SetHook(simtest.Nth(1, creates, sim.Fault{LoseReply: true}))

		start(t, kube, cloud, 0, manageGroups)
		time.Sleep(10 * time.Minute)
		groups := cloud.SecurityGroups()
		if len(groups) != 1 || !slices.Contains(cloud.Port(server.PortIDs[0]).SecurityGroups, groups[0].ID) {
			t.Errorf("want one group, on the Nodes' ports; got %+v", groups)
		}
	})
}

func TestAManagedGroupThatIsRefusedGetsAnEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube, cloud := fake.NewClientset(), sim.New(sim.Options{Quotas: sim.Quotas{SecurityGroups: 1}})
		join(t, kube, cloud, 1)
		join(t, kube, cloud, 2)
		start(t, kube, cloud, 0, manageGroups)
		time.Sleep(time.Second)
		got := blockedEvents(t, kube)
		if len(got) == 0 || !strings.Contains(got[0], "Quota exceeded") ||
			!strings.Contains(got[0], "--remote-ip 10.244.0.0/16") {
			t.Errorf("the Events are %q", got)
		}
		check(t, hasConditions(t.Context(), kube, "node-1", routed, ready))
	})
}

func TestAPortThatAdmitsPodsToChosenPortsIsNotOpenedFurther(t *testing.T) {
	for source, limited := range map[string]bool{"10.244.0.0/16": true, "0.0.0.0/0": false} {
		synctest.Test(t, func(t *testing.T) {
			kube, cloud := fake.NewClientset(), sim.New(sim.Options{})
			join(t, kube, cloud, 1)
			server := join(t, kube, cloud, 2)
			group := cloud.Port(server.PortIDs[0]).SecurityGroups[0]
			simtest.ByHand(t, cloud, sim.Neutron, http.MethodPost, "/v2.0/security-group-rules",
				`{"security_group_rule": {"security_group_id": "`+group+`", "direction": "ingress", `+
					`"protocol": "tcp", "port_range_min": 6443, "port_range_max": 6443, `+
					`"remote_ip_prefix": "`+source+`"}}`)

			start(t, kube, cloud, 0, manageGroups)
			time.Sleep(time.Minute)
			warned, opened := len(blockedEvents(t, kube)) > 0, len(cloud.SecurityGroups()) > 0
			if warned != limited || opened == limited {
				t.Errorf("with 6443 open to %s: warned %t, opened %t", source, warned, opened)
			}
		})
	}
}
