package infra

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

var errAPISilent = errors.New("the Kubernetes API does not answer")

// askAPI stands for a Kubernetes API that answers for as long as the control plane's server exists.
func (s *scene) askAPI(answer APIAnswer) func(context.Context, state.Layout) (APIAnswer, error) {
	return func(context.Context, state.Layout) (APIAnswer, error) {
		if !slices.Contains(s.serverNames(), "dev-control-plane-1") {
			return APIAnswer{}, errAPISilent
		}
		return answer, nil
	}
}

func apiFails(err error) func(context.Context, state.Layout) (APIAnswer, error) {
	return func(context.Context, state.Layout) (APIAnswer, error) { return APIAnswer{}, err }
}

// tearDown returns the first plan and the last.
func (s *scene) tearDown(teardown Teardown) (plan, left *Plan, err error) {
	err = s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) (err error) {
		teardown.Provisioner = p
		plan, err = teardown.Plan(ctx)
		if err != nil {
			return err
		}
		left, err = teardown.Run(ctx, plan)
		return err
	})
	return plan, left, err
}

// addPublishedService returns a Service whose address has no mark that keeps it, as an older controller leaves it.
func (s *scene) addPublishedService(name string) (*corev1.Service, sim.FloatingIP) {
	record := s.record()
	mark := testName + "-" + record.ID
	id := s.post(sim.Octavia, "/v2.0/lbaas/loadbalancers",
		`{"loadbalancer": {"name": "kube_service_%s_default_%s", "vip_subnet_id": %q, `+
			`"tags": ["cleat.v1.created=%s/default/%[2]s/0a1b2c3d"]}}`,
		mark, name, record.Layout.SubnetID, record.ID)
	address := s.cloud.AddFloatingIP(sim.FloatingIPSpec{
		PortID: s.cloud.LoadBalancer(id).VIPPortID,
		Description: fmt.Sprintf(
			"Floating IP for Kubernetes external service default/%s from cluster %s [cleat.v1 %s/uid-%[1]s]",
			name, mark, record.ID),
	})

	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	service.Spec.Type = corev1.ServiceTypeLoadBalancer
	service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address.FloatingIPAddress}}
	return service, address
}

// failOnce runs a delete that ends after it has removed the control plane, and before it could remove the rest.
func (s *scene) failOnce(teardown Teardown) (plan *Plan) {
	s.t.Helper()
	s.cloud.SetHook(simtest.Always(func(r sim.Request) bool {
		return r.Method == http.MethodDelete && r.Service != sim.Nova && r.Service != sim.Swift
	}, sim.Fault{Status: http.StatusServiceUnavailable}))
	plan, _, err := s.tearDown(teardown)
	if err == nil || len(s.serverNames()) > 0 {
		s.t.Fatalf("it ended with %v, and has left the servers %v", err, s.serverNames())
	}
	s.cloud.SetHook(nil)
	return plan
}

func TestAnAddressThatAServiceKeepsOrNamesOutlivesTheCluster(t *testing.T) {
	t.Parallel()
	for name, interrupted := range map[string]bool{"in one run": false, "in a second run, without the API": true} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.update()
				s.serve()
				keeps, kept := s.addPublishedService("keeps")
				keeps.Annotations = map[string]string{"loadbalancer.openstack.org/keep-floatingip": "true"}
				pins, pinned := s.addPublishedService("pins")
				pins.Spec.LoadBalancerIP = pinned.FloatingIPAddress
				plain, _ := s.addPublishedService("plain")

				teardown := Teardown{AskAPI: s.askAPI(APIAnswer{Services: []*corev1.Service{keeps, pins, plain}})}
				if interrupted {
					s.failOnce(teardown)
				}
				plan, left, err := s.tearDown(teardown)
				s.ok(err)
				s.wantKept(plan, kept.ID, pinned.ID)
				s.wantKept(left, kept.ID, pinned.ID)
				same(t, "what stays", s.resourceCounts(), map[string]int{"floatingip": 2})
			}, small)
		})
	}
}

func TestWithoutTheAPIAnAddressGoesOnlyIfTheControllerWouldHaveMarkedIt(t *testing.T) {
	t.Parallel()
	for marks, want := range map[bool]struct {
		warning string
		stays   map[string]int
	}{
		false: {"the addresses of Services stay", map[string]int{"floatingip": 1}},
		true:  {"only the marks", nil},
	} {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			s.update()
			s.serve()
			s.addPublishedService("web")
			s.setMarksKeptAddresses(marks)

			plan, left, err := s.tearDown(Teardown{AskAPI: apiFails(errAPISilent)})
			s.ok(err)
			wantWords(t, plan.Warnings, want.warning, "does not answer")
			same(t, "what stays", s.resourceCounts(), want.stays)
			same(t, "how much is listed", len(left.Changes), len(want.stays))
		}, small)
	}
}

func (s *scene) setMarksKeptAddresses(marks bool) {
	s.ok(s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) error {
		return p.cluster.Change(ctx, func(r *state.Record) { r.MarksKeptAddresses = marks })
	}))
}

func TestWhatAppearsDuringADeleteIsNamedBeforeItGoes(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.serve()
		record := s.record()
		var late string
		s.cloud.SetHook(once(simtest.Match(sim.Nova, http.MethodDelete, "/servers/"), func() {
			late = s.addService(record.ID, record.Layout.SubnetID)
		}))

		announced := false
		_, _, err := s.tearDown(Teardown{AskAPI: s.askAPI(APIAnswer{}), Announce: func(changes []Change) {
			named := slices.ContainsFunc(changes, func(c Change) bool { return c.Action == Delete && c.ID == late })
			announced = announced || named && s.holds(late)
		}})
		s.ok(err)
		same(t, "it was announced", announced, true)
		same(t, "what stays", s.resourceCounts(), nil)
	}, small)
}

// addClaimsVolume adds a volume as the cluster's driver makes it.
func (s *scene) addClaimsVolume(claim string) sim.Volume {
	return s.cloud.AddVolume(sim.Volume{Name: "pvc-" + claim, Description: "Created by OpenStack Cinder CSI driver",
		Metadata: map[string]string{
			"cinder.csi.openstack.org/cluster": s.record().ID, "csi.storage.k8s.io/pv/name": "pvc-" + claim,
			"csi.storage.k8s.io/pvc/namespace": "shop", "csi.storage.k8s.io/pvc/name": claim,
		}})
}

func TestARetainedVolumeOutlivesDeleteVolumes(t *testing.T) {
	t.Parallel()
	for name, firstRun := range map[string]*Teardown{
		"in one run":                       nil,
		"in a second run, without the API": {Volumes: true},
		"when only the second run asks":    {},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				s.update()
				s.serve()
				orders, cache, saved := s.addClaimsVolume("orders").ID, s.addClaimsVolume("cache").ID, s.addClaimsVolume("saved").ID
				snapshot := s.post(sim.Cinder, "/v3/"+s.cloud.Seed().ProjectID+"/snapshots",
					`{"snapshot": {"volume_id": %q, "description": "Created by OpenStack Cinder CSI driver"}}`, saved)
				ask := s.askAPI(APIAnswer{
					Claims: map[string]string{orders: "shop/orders", cache: "shop/renamed", saved: "shop/saved"},
					Retained: map[string]string{
						orders: "PersistentVolume pvc-orders says Retain", snapshot: "its content says Retain",
					},
				})

				if firstRun != nil {
					firstRun.AskAPI = ask
					s.failOnce(*firstRun)
				}
				plan, left, err := s.tearDown(Teardown{Volumes: true, AskAPI: ask})
				s.ok(err)
				wantWords(t, plan.Changes, "claim shop/orders; PersistentVolume pvc-orders says Retain", "claim shop/renamed")
				s.wantKept(left, orders, saved)
				same(t, "what stays", s.resourceCounts(), map[string]int{"volume": 2, "snapshot": 1})
			}, small)
		})
	}
}

func TestNoVolumeIsDeletedUntilTheAPIHasSaidWhichAreRetained(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.serve()
		id := s.addClaimsVolume("orders").ID

		s.cloud.ResetRequests()
		_, _, err := s.tearDown(Teardown{Volumes: true, AskAPI: apiFails(errors.New("etcd has no leader"))})
		wantWords(t, err, "may say Retain", "etcd has no leader")
		s.wantNoWrites("a delete that cannot read the PersistentVolumes")

		_, _, err = s.tearDown(Teardown{Volumes: true, AskAPI: apiFails(errAPISilent)})
		wantWords(t, err, "may say Retain", "does not answer", "openstack volume delete")
		s.wantNoWrites("a delete that cannot reach the API")

		s.failOnce(Teardown{AskAPI: apiFails(errAPISilent)})
		_, _, err = s.tearDown(Teardown{Volumes: true, AskAPI: apiFails(errAPISilent)})
		wantWords(t, err, "may say Retain")

		plan, left, err := s.tearDown(Teardown{AskAPI: apiFails(errAPISilent)})
		s.ok(err)
		wantWords(t, plan.Changes, "marked for claim shop/orders")
		s.wantKept(left, id)
	}, small)
}

func TestThePlanWarnsOfAVolumeToDeleteThatTheAPIDoesNotKnow(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.serve()
		name := s.addClaimsVolume("orders").Name

		plan, _, err := s.tearDown(Teardown{Volumes: true, AskAPI: s.askAPI(APIAnswer{})})
		s.ok(err)
		wantWords(t, plan.Warnings, "volume "+name+" has no PersistentVolume")
	}, small)
}

func TestARestoredCopyOutlivesDeleteVolumes(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		restored := s.addClaimsVolume("orders")
		restored.ID, restored.Metadata["src_backup_id"] = "", "backup-1"
		restored = s.cloud.AddVolume(restored)

		left, err := s.tryDelete(t.Context(), true)
		s.ok(err)
		s.wantKept(left, restored.ID)
		same(t, "what stays", s.resourceCounts(), map[string]int{"volume": 1})
	}, small)
}

func TestAVolumeThatTheListLeavesOutIsStillDeleted(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.serve()
		id := s.addClaimsVolume("orders").ID
		s.cloud.SetHook(simtest.Always(simtest.Match(sim.Cinder, http.MethodGet, "/volumes"), sim.Fault{EmptyList: true}))

		_, _, err := s.tearDown(Teardown{
			Volumes: true, AskAPI: s.askAPI(APIAnswer{Claims: map[string]string{id: "shop/orders"}}),
		})
		s.ok(err)
		same(t, "what stays", s.resourceCounts(), nil)
	}, small)
}

func TestWhatADeleteHasStoredIsReadBack(t *testing.T) {
	t.Parallel()
	const sample = `{"apiAnswered":true,"quiet":true,"keep":{"v1":"PersistentVolume a says Retain"},` +
		`"claims":{"v1":"shop/orders"},` +
		`"pending":{"b1":"load-balancer","f1":"floating-ip","g1":"security-group","v2":"volume"}}`
	var got state.Deletion
	if err := json.Unmarshal([]byte(sample), &got); err != nil {
		t.Fatal(err)
	}
	same(t, "the sample", got, state.Deletion{
		APIAnswered: true, ReadsCaughtUp: true, Keep: map[string]string{
			"v1": "PersistentVolume a says Retain",
		}, Claims: map[string]string{"v1": "shop/orders"},
		Pending: map[string]string{"b1": kindLoadBalancer, "f1": kindFloatingIP, "g1": kindSecurityGroup, "v2": kindVolume},
	})
}
