package holdings

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubetesting "k8s.io/client-go/testing"

	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestAnOrphanOfEachKindIsFoundAndPruned(t *testing.T) {
	simulate(t, func(s *scene) {
		web := s.expose("web")
		guest := s.abandon(s.expose("guest", "load-balancer-id="+web.loadBalancer))
		listeners := s.listenersOf(web.loadBalancer)
		listener := listeners[slices.IndexFunc(listeners, func(l openstack.Listener) bool { return l.Port == 82 })].ID
		old, kept := s.abandon(s.expose("old")), s.abandon(s.expose("kept", "keep-floatingip=true"))
		tagged, untagged := s.addStrayPort(web.UID), s.addStrayPort("")
		s.dropNode(s.addNode())
		v := s.addVolume()
		snapshot := s.addCopy(openstack.KindSnapshot, v.ID, driverMarks())
		backup := s.addCopy(openstack.KindBackup, v.ID, driverMarks())
		s.wantOrphan(s.take(), old.loadBalancer, "keep", "less than 15m0s ago")
		s.age()

		h := s.take()
		s.wantOrphan(h, old.loadBalancer, "delete", "Service shop/old does not exist")
		s.wantOrphan(h, "10.244.1.0/24", "delete", "no port holds its next hop")
		s.wantOrphan(h, kept.address, "if-named", "marked as kept")
		s.prune()
		s.wantGone(old.loadBalancer, old.address, old.group, kept.loadBalancer, kept.group, listener, guest.group, tagged)
		s.wantKept(kept.address, untagged, v.ID, snapshot.ID, backup.ID)
		if routes := s.Router(s.Seed().RouterID).Routes; len(routes) != 1 {
			s.Errorf("the routes are %v, want only the Node's", routes)
		}

		s.pruneNothing(v.ID) // its snapshot is not named
		s.prune(kept.Status.LoadBalancer.Ingress[0].IP, untagged, v.ID, snapshot.ID, backup.ID)
		s.wantGone(kept.address, untagged, v.ID, snapshot.ID, backup.ID)
		s.wantKept(web.loadBalancer, web.address, web.group)
		if h := s.take(); len(h.Report.Orphans) > 0 || len(s.listenersOf(web.loadBalancer)) != 1 {
			s.Errorf("want no orphan, and one listener:\n%s", tableOf(h))
		}
	})
}

func TestNothingOfAnotherClusterOfTheSameNameIsPruned(t *testing.T) {
	for name, makeTwin := range map[string]func(*scene) exposed{
		"under cleat":                    func(s *scene) exposed { return s.other("cluster-b").expose("old") },
		"under cloud-provider-openstack": func(s *scene) exposed { return s.stripMarks(s.other("cluster-b").expose("web")) },
		"with the same ID":               func(s *scene) exposed { return s.other(s.id).expose("web") },
		"of which this one is a copy, with its Nodes": func(s *scene) exposed {
			original := s.other(s.id)
			must(s.kube.CoreV1().Nodes().Create(s.Context(), original.nodes[0], metav1.CreateOptions{}))(s.T)
			return original.expose("web")
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *scene) {
				old := s.abandon(s.expose("old"))
				twin, idle, port := makeTwin(s), s.addVolume(), s.addStrayPort("")
				s.age()

				s.wantOrphan(s.take(), idle.ID, "keep", "another cluster may have this one's")
				s.prune()
				s.wantGone(old.loadBalancer, old.address, old.group)
				s.pruneNothing(twin.loadBalancer, twin.address, twin.group, idle.ID, port)
				s.wantKept(twin.loadBalancer, twin.address, twin.group, idle.ID)
			})
		})
	}
}

func TestATwinIsAlsoKnownByAnAttachedVolume(t *testing.T) {
	simulate(t, func(s *scene) {
		attached, idle := s.addVolume(), s.addVolume()
		s.AttachVolume(s.AddServer(sim.ServerSpec{Name: "stranger"}).ID, attached.ID)
		s.age()
		s.wantOrphan(s.take(), idle.ID, "keep", "volume "+attached.ID+" is attached")
		s.pruneNothing(attached.ID, idle.ID)
	})
}

func TestNothingIsPrunedWithoutALiveNode(t *testing.T) {
	simulate(t, func(s *scene) {
		old, v := s.abandon(s.expose("old")), s.addVolume()
		s.nodes = nil // their kubelets no longer report here
		s.age()
		s.pruneNothing(old.loadBalancer, v.ID)
	})
}

func TestALoadBalancerThatMayBeInUseStaysEvenIfNamed(t *testing.T) {
	for words, use := range map[string]func(*scene, exposed){
		"was not made for a Service": func(s *scene, old exposed) {
			s.byHand(sim.Octavia, "POST", "/v2/lbaas/listeners",
				`{"listener": {"loadbalancer_id": %q, "protocol": "TCP", "protocol_port": 22}}`, old.loadBalancer)
		},
		"which is no Node": func(s *scene, old exposed) {
			member := openstack.NewMember{
				Address: netip.MustParseAddr(s.AddServer(sim.ServerSpec{Name: "database"}).FixedIPs[0]), Port: 5432,
			}
			check(s.T, s.options.Cloud.CreateMember(s.Context(), s.listenersOf(old.loadBalancer)[0].PoolID, member))
		},
		"the node port 30001": func(s *scene, old exposed) {
			s.addService(&corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "old", UID: old.UID},
				Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: old.Spec.Ports},
			})
		},
		"names it": func(s *scene, old exposed) {
			old.Name, old.Spec.Ports, old.Spec.LoadBalancerClass = "moved", nil, new("example.com/other")
			s.addService(old.Service)
		},
		"PENDING_UPDATE": func(s *scene, old exposed) { s.SetProvisioningStatus(old.loadBalancer, "PENDING_UPDATE") },
	} {
		t.Run(words, func(t *testing.T) {
			simulate(t, func(s *scene) {
				old := s.abandon(s.expose("old"))
				use(s, old)
				s.age()
				s.wantOrphan(s.take(), old.loadBalancer, "keep", words)
				s.pruneNothing(old.loadBalancer, old.address, old.group)
			})
		})
	}
}

func TestALoadBalancerThatAnotherClusterSharesLosesOnlyOurListener(t *testing.T) {
	simulate(t, func(s *scene) {
		old, other := s.expose("old"), s.other("cluster-b")
		other.nodePorts = 5
		guest := other.expose("guest", "load-balancer-id="+old.loadBalancer)
		s.abandon(old)
		s.age()

		s.prune()
		s.wantKept(old.loadBalancer, old.address, guest.group)
		if left := s.listenersOf(old.loadBalancer); len(left) != 1 || left[0].Port != 86 {
			s.Errorf("the listeners are %+v, want only the other cluster's", left)
		}
	})
}

func TestAUsersOwnAddressIsNeverReleased(t *testing.T) {
	simulate(t, func(s *scene) {
		old := s.abandon(s.expose("old"))
		portID := must(s.options.Cloud.FloatingIP(s.Context(), old.address))(s.T).PortID
		s.byHand(sim.Neutron, "DELETE", "/v2.0/floatingips/"+old.address, "")
		own := s.AddFloatingIP(sim.FloatingIPSpec{PortID: portID})
		s.age()

		s.wantOrphan(s.take(), old.loadBalancer, "if-named", "their own floating IP")
		s.pruneNothing(own.ID)
		s.prune(old.loadBalancer)
		s.wantGone(old.loadBalancer, old.group)
		s.wantKept(own.ID)
	})
}

func TestThePeersOrphanGoesButItsAddressOnlyIfNamed(t *testing.T) {
	simulate(t, func(s *scene) {
		old := s.stripMarks(s.abandon(s.expose("old")))
		s.age()
		s.prune()
		s.wantGone(old.loadBalancer, old.group)
		s.wantKept(old.address)
		s.prune(old.address)
		s.wantGone(old.address)
	})
}

func TestALoadBalancerWhoseNodesAreAllGoneMustBeNamed(t *testing.T) {
	simulate(t, func(s *scene) {
		old := s.abandon(s.expose("old"))
		s.addNode()
		s.dropNode(s.nodes[0])
		s.age()

		s.prune()
		s.wantKept(old.loadBalancer, old.address, old.group)
		s.prune(old.loadBalancer, old.group)
		s.wantGone(old.loadBalancer, old.address, old.group)
	})
}

func TestAGroupWithAPersonsRuleMustBeNamed(t *testing.T) {
	simulate(t, func(s *scene) {
		old := s.abandon(s.expose("old"))
		ssh := openstack.Rule{
			GroupID: old.group, Direction: "ingress", EtherType: "IPv4", Protocol: "tcp", PortMin: 22, PortMax: 22,
		}
		check(s.T, s.options.Cloud.CreateRules(s.Context(), []openstack.Rule{ssh}))
		s.age()
		s.prune()
		s.wantOrphan(s.take(), old.group, "if-named", "not for a node port")
	})
}

func TestDataThatMayBeWantedStaysEvenIfNamed(t *testing.T) {
	for words, plant := range map[string]func(*scene, sim.Volume) string{
		"attached to Node": func(s *scene, v sim.Volume) string {
			s.AttachVolume(serverID(s.nodes[0]), v.ID)
			return v.ID
		},
		"is Lost": func(s *scene, v sim.Volume) string {
			s.addClaim(v, corev1.ClaimLost)
			return v.ID
		},
		"may be a copy": func(s *scene, _ sim.Volume) string {
			marks := driverMarks()
			marks["src_backup_id"] = "backup"
			return s.AddVolume(sim.Volume{Name: "pvc-1", Description: driverDescription, Metadata: marks}).ID
		},
		"is no orphan of this cluster": func(s *scene, v sim.Volume) string {
			snapshot := s.addCopy(openstack.KindSnapshot, v.ID, driverMarks())
			s.addContent(snapshot, snapshot.ID)
			return v.ID
		},
		"carries no cluster's mark": func(s *scene, v sim.Volume) string {
			return s.addCopy(openstack.KindBackup, v.ID, nil).ID
		},
		"may be wrong": func(s *scene, v sim.Volume) string {
			used := s.AddVolume(sim.Volume{Name: "used", Metadata: map[string]string{driverName + "/cluster": "prod"}})
			s.addPersistentVolume(used, corev1.VolumeBound)
			return v.ID
		},
	} {
		t.Run(words, func(t *testing.T) {
			simulate(t, func(s *scene) {
				id := plant(s, s.addVolume())
				s.age()
				s.wantOrphan(s.take(id), id, "keep", words)
				s.pruneNothing(id)
			})
		})
	}
}

func TestWhatComesBackAfterTheDecisionIsNotDeleted(t *testing.T) {
	simulate(t, func(s *scene) {
		old, v := s.abandon(s.expose("old")), s.addVolume()
		s.age()
		h := s.take(v.ID)
		s.addService(old.Service)
		s.addPersistentVolume(v, corev1.VolumeBound)

		if err := h.Prune(s.Context(), func(Orphan) {}); err == nil || len(s.Requests().Writes()) > 0 {
			s.Errorf("got %v, and the writes:\n%s", err, s.Requests().Writes())
		}
		s.wantOrphan(h, old.address, "skipped", "no orphan any more")
		s.wantOrphan(h, old.loadBalancer, "skipped", "goes together with floating IP")
		s.wantOrphan(h, v.ID, "skipped", "no orphan any more")
	})
}

func TestAnObjectThatAListLeavesOutKeepsItsResources(t *testing.T) {
	simulate(t, func(s *scene) {
		api := must(s.kube.CoreV1().Services("").List(s.Context(), metav1.ListOptions{}))(s.T)
		web, v := s.expose("web"), s.addVolume()
		s.addPersistentVolume(v, corev1.VolumeBound)
		s.age()
		lists := map[string]runtime.Object{"services": api, "persistentvolumes": &corev1.PersistentVolumeList{}}
		for resource, list := range lists {
			s.kube.PrependReactor("list", resource, func(kubetesting.Action) (bool, runtime.Object, error) {
				return true, list, nil
			})
		}

		h := s.take(v.ID)
		if err := h.Prune(s.Context(), func(Orphan) {}); err == nil || len(s.Requests().Writes()) > 0 {
			s.Errorf("got %v, and the writes:\n%s", err, s.Requests().Writes())
		}
		s.wantOrphan(h, web.address, "skipped", "Service shop/web exists")
		s.wantOrphan(h, v.ID, "skipped", "lacked that")
	})
}

func TestALoadBalancerThatOctaviaLeavesOutKeepsItsPortAndAddress(t *testing.T) {
	simulate(t, func(s *scene) {
		web := s.expose("web")
		s.age()
		s.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", "/loadbalancers"), sim.Fault{EmptyList: true}))
		s.wantServes(s.take(), web.loadBalancer, "Service shop/web")
		s.pruneNothing()

		s.SetHook(simtest.Always(simtest.Match(sim.Octavia, "", "/loadbalancers"), sim.Fault{Deny: true}))
		s.pruneNothing(must(s.options.Cloud.FloatingIP(s.Context(), web.address))(s.T).PortID)
	})
}

func TestAPruneThatStopsAtAnyWriteIsFinishedByTheNext(t *testing.T) {
	const writes = 4 // the address, the load balancer, the Node's port and the security group
	for stop := 1; stop <= writes; stop++ {
		for _, interrupted := range []bool{false, true} {
			t.Run(fmt.Sprint(stop, interrupted), func(t *testing.T) {
				simulate(t, func(s *scene) { s.stopAndFinish(stop, interrupted) })
			})
		}
	}
}

// stopAndFinish has one write of a prune refused, or interrupts the prune there.
func (s *scene) stopAndFinish(write int, interrupted bool) {
	old := s.abandon(s.expose("old"))
	s.age()
	h := s.take()
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	refuse := simtest.Nth(write, sim.Request.IsWrite, sim.Fault{Status: http.StatusForbidden})
	s.SetHook(func(r sim.Request) sim.Fault {
		fault := refuse(r)
		if fault.Status != 0 && interrupted {
			cancel()
		}
		return fault
	})
	if err := h.Prune(ctx, func(Orphan) {}); err == nil {
		s.Fatalf("the prune has not failed:\n%s", tableOf(h))
	}
	synctest.Wait() // the cloud may still be answering the request that was interrupted
	s.wantKept(old.group)

	// Once the group is off the Nodes, only its name speaks for it.
	s.SetHook(nil)
	s.prune(old.group)
	s.wantGone(old.loadBalancer, old.address, old.group)
}
