//go:build e2e

package boot

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"cleat/internal/cluster/spec"
)

func TestCleatUpdatesAClusterOfTheReleasedVersion(t *testing.T) {
	o := newOperator(t, idleAddons)
	cluster := o.newSpec(newMinor, 1)
	currentProgram, currentImage := o.program, cluster.CleatImage
	o.program = setting(t, "BOOT_DIR") + "/bin/cleat-released"
	cluster.CleatImage = mirrorHost + "/cleat:" + releasedTag
	o.build(cluster)
	secret := o.createSecret()
	if !strings.Contains(o.storedSecret(secret), secret.value) {
		t.Fatal("the released version's etcd does not have the Secret in the clear, so this test would show nothing")
	}

	o.program = currentProgram
	o.edit(func(c *spec.Cluster) { c.CleatImage = currentImage })
	o.subtest("NewDefaults", func(o *operator) { o.adoptNewDefaults(secret) })
	o.subtest("WrongSetting", (*operator).surviveWrongSetting)
}

func (o *operator) adoptNewDefaults(old secret) {
	first := o.serverNames("")
	o.cleat("update", "cluster", clusterName)
	o.checkServersAre("", first)
	o.cleat("update", "cluster", clusterName, "--yes")
	o.checkServersAre("", first)

	// In the first round, the old and the new API server run side by side, and the old one can read no encrypted
	// Secret. Only the second round encrypts.
	o.cleat("rolling-update", "cluster", clusterName, "--yes")
	o.checkReplaced(first)
	controlPlane, workers := o.serverNames(controlPlaneGroup), o.serverNames(workerGroup)
	o.cleat("rolling-update", "cluster", clusterName, "--yes")
	o.checkReplaced(controlPlane)
	o.checkServersAre(workerGroup, workers)

	o.checkCluster(2)
	o.checkSecret(old)
	o.checkEncryptedInEtcd(old)
	await(o.t, "a backup", func() error {
		if len(o.backups()) == 0 {
			return errors.New("cleat lists none")
		}
		return nil
	})
	o.validate()
}

// surviveWrongSetting gives the API server a flag that only the program itself can refuse.
func (o *operator) surviveWrongSetting() {
	t := o.t
	before := o.serverNames("")
	withoutLoss(t, o.apiRequests(), func() {
		o.edit(func(c *spec.Cluster) { c.APIServer.ExtraArgs = map[string]string{"no-such-flag": "x"} })
		o.cleat("update", "cluster", clusterName, "--yes")
		if _, err := o.tryCleat("rolling-update", "cluster", clusterName, "--yes", "--validation-timeout", "2m"); err == nil {
			t.Fatal("the roll succeeded with a flag that the API server does not have")
		}

		stopped := o.serverNames("")
		added := slices.DeleteFunc(slices.Clone(stopped), func(name string) bool { return slices.Contains(before, name) })
		if len(added) > 1 || len(stopped)-len(added) != len(before) {
			t.Errorf("the roll did not stop at its first server: there were %s, and now there are %s", before, stopped)
		}

		o.edit(func(c *spec.Cluster) { c.APIServer.ExtraArgs = nil })
		o.cleat("update", "cluster", clusterName, "--yes")
	})
	o.validate()
	o.checkCluster(len(before))
}

func (o *operator) checkServersAre(group string, want []string) {
	o.t.Helper()
	if got := o.serverNames(group); !slices.Equal(got, want) {
		o.t.Errorf("the servers are %s, want %s", got, want)
	}
}
