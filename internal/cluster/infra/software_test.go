package infra

import (
	"fmt"
	"strings"
	"testing"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/openstack"
	"cleat/internal/sim"
)

func versions(kubernetes, etcd string) func(*spec.Cluster) {
	return func(c *spec.Cluster) { c.KubernetesVersion, c.EtcdVersion = kubernetes, etcd }
}

func TestThePlanRefusesKubernetes138OnContainerd1(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.cloud.AddImage(sim.Image{Name: "debian-13"})
		same(t, "problems with 1.37", s.plan().Problems, nil)
		s.edit(versions("1.38.0", ""))
		wantWords(t, s.plan().Problems, "needs containerd 2", "debian-13", "Ubuntu 24.04")
	}, small, versions("1.37.3", ""), func(c *spec.Cluster) { c.Image = "debian-13" })
}

func TestAnImagesContainerdIsJudgedByItsPropertiesOrName(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		image              openstack.Image
		repository         string
		problems, warnings int
	}{
		{image: openstack.Image{Name: "Debian 12"}, problems: 1},
		{image: openstack.Image{Name: "trixie-genericcloud"}, problems: 1},
		{image: openstack.Image{Name: "Ubuntu 20.04 LTS"}, problems: 1},
		{image: openstack.Image{Name: "base", Distribution: "debian", Release: "13.1"}, problems: 1},
		{image: openstack.Image{Name: "debian-13-k8s"}, warnings: 1},
		{image: openstack.Image{Name: "debian-13"}, repository: "https://apt.example.com/", warnings: 1},
		{image: openstack.Image{Name: "debian-14-20270113"}},
		{image: openstack.Image{Name: "ubuntu-24.04"}},
		{image: openstack.Image{Name: "base"}},
	} {
		cluster := &spec.Cluster{KubernetesVersion: "1.38.0", Bootstrap: spec.Bootstrap{PackageRepository: test.repository}}
		b := &buildPlanner{plan: &Plan{}, spec: cluster}
		b.checkContainerd(spec.Group{Name: "nodes"}, test.image)
		same(t, "problems and warnings for "+test.image.Name, []int{
			len(b.plan.Problems), len(b.plan.Warnings),
		}, []int{test.problems, test.warnings})
	}
}

func TestEtcd37WaitsForEveryMemberToRun3611(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.join()
		s.edit(versions("1.37.3", ""))
		wantWords(t, s.plan().Problems, "etcd 3.7", "dev-control-plane-1", "at 1.36.8, set etcdVersion to 3.6.11 and")

		s.edit(versions("1.36.8", "3.6.11"))
		same(t, "outdated", len(s.plan().Outdated), 3)
		s.replaceServer("dev-control-plane-1")
		s.replaceServer("dev-control-plane-2")
		s.edit(versions("1.37.3", ""))
		wantWords(t, s.plan().Problems, "dev-control-plane-3")
		s.edit(versions("1.36.8", "3.6.11"))
		s.replaceServer("dev-control-plane-3")

		s.edit(versions("1.37.3", ""))
		same(t, "problems", s.plan().Problems, nil)
		s.cloud.DeleteServer(s.server("dev-control-plane-4").ID)
		substitute := s.plan().Record.Machine("dev-control-plane-7").Inputs
		same(t, "the versions of a lost server's substitute", substitute.KubernetesVersion+" "+substitute.EtcdVersion,
			"1.36.8 3.6.11")
	}, versions("1.36.8", ""), func(c *spec.Cluster) { c.Groups[1].Count = 0 })
}

func TestTheFounderGetsEtcdVersionOnlyIfItIsSet(t *testing.T) {
	t.Parallel()
	for _, etcd := range []string{"", "3.6.11"} {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			s.update()
			server := s.server("dev-control-plane-1")
			files, err := bootstrap.Open(server.UserData, server.Metadata[bootstrap.KeyItem])
			s.ok(err)
			hasTag := strings.Contains(files[bootstrap.KubeadmConfigPath], "etcd:\n  local:\n    imageTag: "+etcd)
			same(t, fmt.Sprintf("an image tag for %q", etcd), hasTag, etcd != "")
		}, small, versions("1.36.8", etcd))
	}
}
