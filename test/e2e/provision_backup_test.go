//go:build e2e

package e2e

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/backup"
	"cleat/internal/config"
	"cleat/internal/openstack"
)

// keepBackupsRunning runs the add-on on the oldest control plane server, and moves it when that server goes.
func (s *standIn) keepBackupsRunning() {
	var host *standIn
	stop := func() {}
	repeatEach(s.ctx, time.Second, func() {
		controlPlane := s.where((*standIn).controlPlane)
		if slices.Contains(controlPlane, host) || len(controlPlane) == 0 {
			return
		}

		stop()
		var ctx context.Context
		ctx, stop = context.WithCancel(s.ctx)
		if s.startBackups(ctx, controlPlane[0]) == nil {
			host = controlPlane[0]
		}
	})
	stop()
}

// startBackups runs the add-on with the arguments and the key that the provisioner has installed.
func (s *standIn) startBackups(ctx context.Context, host *standIn) error {
	options := metav1.GetOptions{}
	deployment, deploymentErr := s.client.AppsV1().Deployments(addons.Namespace).Get(ctx, addons.BackupName, options)
	secret, secretErr := s.client.CoreV1().Secrets(addons.Namespace).Get(ctx, addons.BackupName, options)
	_, confErr := os.Stat(s.path("cloud.conf"))
	_, etcdErr := os.Stat(host.path("etcd.crt"))
	if err := errors.Join(deploymentErr, secretErr, confErr, etcdErr); err != nil {
		return err
	}

	folder := host.path("backup")
	err := errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(folder+"/recipient", secret.Data["recipient"], 0o600),
		os.Symlink(host.path("etcd-ca.crt"), folder+"/ca.crt"),
		os.Symlink(host.path("etcd.crt"), folder+"/client.crt"), os.Symlink(host.path("etcd.key"), folder+"/client.key"))
	if err != nil {
		return err
	}

	container := deployment.Spec.Template.Spec.Containers[0]
	args := slices.Concat(container.Command[1:], container.Args, []string{
		"--cloud-config=" + s.path("cloud.conf"), "--kubeconfig=" + s.path("kubeconfig"), "--folder=" + folder,
		"--recipient-file=" + folder + "/recipient", "--etcd-certificates=" + folder,
		"--etcd=" + host.address + ":2379", "--listen=" + host.address + ":9811",
	})
	return host.spawn(ctx, "backup", os.Getenv("CLEAT_BINARY"), args...)
}

func TestBackupsAreListedAndPrunedInSwiftAndOnAVolume(t *testing.T) {
	t.Parallel()
	o, ctx := newOperator(t, ""), t.Context()
	settings := must(config.Load(config.Source{Path: o.home + "/cloud.conf"}))(t)
	cloud := must(openstack.Connect(ctx, settings, openstack.Options{}))(t)
	t.Cleanup(cloud.Close)

	volume := must(cloud.CreateVolume(ctx, openstack.NewVolume{Name: "backups", GiB: 1}))(t)
	o.removeLater("the volume", func(ctx context.Context) error { return cloud.DeleteVolume(ctx, volume.ID) })
	swift := backup.Swift{Cloud: cloud, Container: "backups"}
	o.removeLater("the container", func(ctx context.Context) error { return swift.Remove(ctx, true) })

	old := backup.New(time.Now().Add(-time.Hour), backup.Manual, "")
	current := backup.New(time.Now(), backup.Manual, "1.34.3")
	for _, store := range []backup.Store{swift, backup.Volume{Cloud: cloud, ID: volume.ID, Folder: t.TempDir()}} {
		err := errors.Join(
			store.Write(ctx, old, strings.NewReader("old")), store.Write(ctx, current, strings.NewReader("data")),
		)
		if err == nil {
			err = store.Delete(ctx, func(b backup.Backup, _ bool) bool { return b.Name == old.Name })
		}
		if err != nil {
			t.Fatalf("%s: %v", store, err)
		}

		listed := must(store.List(ctx))(t)
		if len(listed) != 1 {
			t.Fatalf("%s has %v", store, listed)
		}
		want := current
		want.Size = 4
		wantEqual(t, "the backup in "+store.String(), want, must(store.Describe(ctx, listed[0]))(t))
	}
}
