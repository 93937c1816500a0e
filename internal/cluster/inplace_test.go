package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"cleat/internal/cluster"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/expiry"
)

func (s *scene) node(name string) *corev1.Node {
	s.t.Helper()
	return must(s.client.CoreV1().Nodes().Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
}

func (s *scene) changeNode(name string, change func(*corev1.Node)) {
	s.t.Helper()
	node := s.node(name)
	change(node)
	must(s.client.CoreV1().Nodes().Update(s.t.Context(), node, metav1.UpdateOptions{}))(s.t)
}

func TestLabelsAndTaintsChangeInPlaceAndThoseOfOthersStay(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 1, func(c *spec.Cluster) {
			c.Groups[1].Labels = map[string]string{"tier": "web", "old": ""}
			c.Groups[1].Taints = []string{"old:NoSchedule"}
		})
		s.changeNode("dev-nodes-1", func(node *corev1.Node) {
			node.Labels["theirs"] = "1"
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule})
		})
		s.edit(func(c *spec.Cluster) {
			c.Groups[1].Labels, c.Groups[1].Taints = map[string]string{"tier": "db"}, []string{"gpu=1:NoExecute"}
		})

		plan := s.plan()
		wantWords(t, plan.Changes, `label tier: "web" → "db"`, `label old: "" → (none)`)
		wantWords(t, plan.Warnings, "NoExecute")
		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{}))
		s.wantWorkers(1)

		node := s.node("dev-nodes-1")
		_, hasOld := node.Labels["old"]
		if hasOld || node.Labels["tier"] != "db" || node.Labels["theirs"] != "1" || node.Labels[spec.GroupLabel] != "nodes" {
			t.Errorf("the labels are %v", node.Labels)
		}
		if taints := node.Spec.Taints; len(taints) != 2 || taints[0].Key != "theirs" || taints[1].Key != "gpu" {
			t.Errorf("the taints are %v", taints)
		}
		if changes := s.plan().Changes; len(changes) > 0 {
			t.Errorf("another plan has %v", changes)
		}
	})
}

func TestWorkersRollWithTheSurgeOfTheirGroup(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 3, func(c *spec.Cluster) { c.Groups[1].MaxSurge = new(2) })
		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{Force: true, Groups: []string{"nodes"}}))

		s.events.wantInOrder(t, "nodes-4 is Ready", "cordon nodes-1")
		s.events.wantInOrder(t, "nodes-5 is Ready", "cordon nodes-1")
		s.events.wantInOrder(t, "delete server nodes-2", "create token nodes-6", "cordon nodes-3")
		s.wantWorkers(4, 5, 6)
		s.servers.wantAtMost(6)
	})
}

func TestOneServerIsReplacedByItsNameOrID(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 2)
		s.addPod("dev-nodes-2", managed("web"))
		s.edit(func(c *spec.Cluster) { c.Groups[1].Flavor = "m1.medium" })
		wantWords(t, s.rollingUpdate(t.Context(), cluster.Rolling{Server: "dev-nodes-9"}), "cleat get servers")

		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{Server: s.serverID("dev-nodes-2")}))
		s.events.wantExactly(t, workerReplacement("nodes-2", "nodes-3", "web")...)
		s.wantWorkers(1, 3)
	})
}

// No API server may write a Secret that another cannot read, nor verify a kubelet that has no certificate to show.
func TestServersWithoutTheSecureDefaultsGetThemInTwoRounds(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 3, 1)
		s.ok(s.with(func(ctx context.Context, stored *state.Cluster) error {
			return stored.Change(ctx, func(record *state.Record) {
				record.SecretsEncrypted = false
				for i := range record.Machines {
					inputs := &record.Machines[i].Inputs
					inputs.Baseline, inputs.EncryptsSecrets, inputs.VerifiesKubelets = 0, false, false
				}
			})
		}))
		protections := func() (found []string) {
			for _, m := range slices.DeleteFunc(s.record().Machines, func(m state.Machine) bool { return !m.IsControlPlane() }) {
				found = append(found, fmt.Sprint(m.Inputs.EncryptsSecrets, m.Inputs.VerifiesKubelets))
			}
			return slices.Compact(found)
		}

		s.ok(s.update())
		s.events.wantExactly(t)
		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{}))
		if got := protections(); !slices.Equal(got, []string{"false false"}) {
			t.Errorf("after the first round, the protections are %q", got)
		}
		wantWords(t, s.validate().Warnings, "not encrypted at rest yet")

		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{}))
		s.wantServers("control-plane-7", "control-plane-8", "control-plane-9", "nodes-2")
		if got := protections(); !slices.Equal(got, []string{"true true"}) || !s.record().SecretsEncrypted {
			t.Errorf("after the second round, the protections are %q", got)
		}
		s.events.wantInOrder(t, "delete server control-plane-6", "store Secret cloud-config again")
	})
}

func TestASecretThatAdmissionDeniesIsNamedAndBlocksNoReplacement(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 1)
		s.ok(s.with(func(ctx context.Context, stored *state.Cluster) error {
			return stored.Change(ctx, func(record *state.Record) { record.SecretsEncrypted = false })
		}))
		denied := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "legacy"}}
		_, err := s.client.CoreV1().Secrets("default").Create(t.Context(), denied, metav1.CreateOptions{})
		s.ok(err)
		deny := func(action clienttesting.Action) (bool, runtime.Object, error) {
			refusal := apierrors.NewForbidden(corev1.Resource("secrets"), denied.Name, errors.New("a policy denies it"))
			return action.GetNamespace() == "default", nil, refusal
		}
		s.client.(*fake.Clientset).PrependReactor("update", "secrets", deny)

		wantWords(t, s.update(), "stay unencrypted: default/legacy")
		s.events.wantInOrder(t, "store Secret cloud-config again")
		s.ok(s.rollingUpdate(t.Context(), cluster.Rolling{Force: true}))
		s.wantServers("control-plane-2", "nodes-2")
		wantWords(t, s.validate().Warnings, "some Secrets are not encrypted")
	})
}

func TestAValidationWarnsOfAnOldKubeletAndOfCertificatesNearTheirEnd(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newRunningCluster(t, 1, 1)
		expireIn := func(days time.Duration) {
			s.changeNode("dev-control-plane-1", func(node *corev1.Node) {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, expiry.Annotation, expiry.Format(time.Now().Add(days*24*time.Hour)))
			})
		}

		expireIn(61)
		if warnings := s.validate().Warnings; len(warnings) > 0 {
			t.Errorf("the warnings are %q", warnings)
		}
		expireIn(59)
		s.changeNode("dev-nodes-1", func(node *corev1.Node) { node.Status.NodeInfo.KubeletVersion = "v1.34.2" })
		wantWords(t, s.validate().Warnings, "dev-control-plane-1 expires on", "dev-nodes-1 runs kubelet 1.34.2")
		expireIn(-1)
		wantWords(t, s.validate().Problems, "expired on")
	})
}

func TestThePlanWarnsOfAControlPlaneThatOneFailureTakesDown(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		count int
		zones []string
		want  string
	}{
		{1, []string{"az1"}, "the control plane has one server"},
		{3, []string{"az1", "az2"}, "zone az1 has 2 of the control plane's 3 servers"},
		{3, []string{"az1", "az2", "az3"}, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newMemoryScene(t, 0, func(c *spec.Cluster) { c.Groups[0].Count, c.Groups[0].Zones = test.count, test.zones })
			got := slices.DeleteFunc(s.plan().Warnings, func(text string) bool {
				return !strings.Contains(text, "control plane")
			})
			wantWords(t, got, test.want)
			if test.want == "" && len(got) > 0 {
				t.Errorf("%+v has the warnings %q", test, got)
			}
		})
	}
}

func TestWithoutAPodNetworkAnUpdateEndsOnceTheServersHaveJoined(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newBootingCluster(t, 3, 1, func(c *spec.Cluster) { c.Networking = spec.NoNetworking })
		s.ok(s.run(nil, func(ctx context.Context, run *cluster.Run) error {
			health, err := run.Update(ctx, must(run.Plan(ctx))(t))
			if err == nil && !health.AwaitsPodNetwork {
				t.Errorf("the health is %+v", health)
			}
			return err
		}))
		s.wantServers("control-plane-1", "control-plane-2", "control-plane-3", "nodes-1")
		wantWords(t, s.validate().Problems, "NetworkPluginNotReady")

		s.servers.hasOwnPodNetwork.Store(true)
		time.Sleep(time.Minute)
		s.ok(s.update())
		s.ok(s.validate().Problems.Err())
	})
}
