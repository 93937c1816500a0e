//go:build e2e

package boot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// serialLength is how much of a volume's ID a virtio disk shows.
const serialLength = 20

func TestCleatRunsAVirtualMachine(t *testing.T) {
	o := newOperator(t, realAddons)
	cluster := o.newSpec(newMinor, 1)
	cluster.Groups[1].Image = virtualImage
	o.build(cluster)
	o.checkCluster(2)

	machine := o.guest(workerGroup)
	machine.expect("systemd-detect-virt; stat -f -c %T /sys/fs/cgroup; cloud-init query subplatform",
		"qemu\ncgroup2fs\nconfig-disk (/dev/sr0)")
	o.checkPodNetwork("across")
	o.subtest("Volume", (*operator).mountAndGrowVolume)
	o.subtest("NetworkPolicy", (*operator).enforceNetworkPolicy)
}

func (o *operator) mountAndGrowVolume() {
	t := o.t
	o.apply("volume")
	pod := o.awaitPod("writer")
	text := rand.Text()
	_, err := o.inPod("writer", "echo "+text+" >/data/file && sync")
	must(t, err)

	name := o.kubectl("get", "pvc", "data", "-o", "jsonpath={.spec.volumeName}")
	id := o.kubectl("get", "pv", name, "-o", "jsonpath={.spec.csi.volumeHandle}")
	mounts := o.shell(o.guest(workerGroup), "findmnt -rn -o FSTYPE,TARGET /dev/disk/by-id/virtio-"+id[:serialLength])
	if !strings.Contains(mounts, "ext4 /var/lib/kubelet/pods/"+string(pod.UID)) {
		t.Errorf("the disk with the serial of volume %s is not the pod's ext4: %s", id, mounts)
	}
	must(t, o.checkFilesystemSize(1))

	o.kubectl("patch", "pvc", "data", "-p", `{"spec": {"resources": {"requests": {"storage": "3Gi"}}}}`)
	await(t, "the mounted filesystem to grow", func() error { return o.checkFilesystemSize(3) })
	o.kubectl("wait", "pvc/data", "--for=jsonpath={.status.capacity.storage}=3Gi", "--timeout=5m")
	kept, err := o.inPod("writer", "cat /data/file")
	must(t, err)
	if kept != text {
		t.Errorf("the file now holds %q, want %q", kept, text)
	}
	if restarts := o.awaitPod("writer").Status.ContainerStatuses[0].RestartCount; restarts > 0 {
		t.Errorf("the pod was restarted %d times", restarts)
	}

	o.kubectl("delete", "-f", "testdata/workloads/volume.yaml")
	o.kubectl("wait", "pv/"+name, "--for=delete", "--timeout=5m")
}

// checkFilesystemSize checks that the pod sees that size, less at most a tenth for the filesystem's own tables.
func (o *operator) checkFilesystemSize(wantGiB int) error {
	printed, err := o.inPod("writer", `echo $(($(stat -f -c '%b * %S' /data)))`)
	if err != nil {
		return err
	}
	size, err := strconv.Atoi(printed)
	if err != nil {
		return err
	}
	if want := wantGiB * gibibyte; size > want || size < want/10*9 {
		return fmt.Errorf("the filesystem has %d bytes, want about %d GiB", size, wantGiB)
	}
	return nil
}

func (o *operator) enforceNetworkPolicy() {
	t := o.t
	o.apply("neighbours")
	server := o.awaitPod("server").Status.PodIP
	o.awaitPod("friend")
	o.awaitPod("stranger")

	// The script succeeds either way, so that a failure of kubectl is not mistaken for a dropped packet.
	reaches := func(client string) bool {
		page, err := o.inPod(client, "timeout 10 wget -q -O - http://"+server+" || true")
		must(t, err)
		return page == "hello"
	}
	if !reaches("friend") || !reaches("stranger") {
		t.Fatal("the server is out of reach before there is any policy")
	}

	o.apply("policy")
	await(t, "the policy to stop the stranger", func() error {
		if reaches("stranger") {
			return errors.New("it still gets the page")
		}
		return nil
	})
	if !reaches("friend") {
		t.Error("the policy stops the pod that it allows")
	}
	if reaches("stranger") {
		t.Error("the stranger gets the page again")
	}
}
