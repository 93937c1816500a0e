package infra

import (
	"net/http"
	"testing"

	"cleat/internal/cluster/spec"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// imageName has a colon, which Glance's filter takes for the end of an operator.
const imageName = "debian:13"

func fromImageName(c *spec.Cluster) { c.Image = imageName }

func TestAnUnlistedImageIsFoundByName(t *testing.T) {
	t.Parallel()
	for name, image := range map[string]sim.Image{
		"hidden":           {Visibility: "public", Hidden: true},
		"community":        {Visibility: "community"},
		"hidden community": {Visibility: "community", Hidden: true},
		"shared":           {Visibility: "shared", MemberStatus: "pending"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, sim.Options{}, func(t *testing.T, s *scene) {
				image.Name, image.ProjectID, image.SharedWith = imageName, "publisher", s.cloud.Seed().ProjectID
				image = s.cloud.AddImage(image)
				if image.Visibility != "public" {
					wantWords(t, s.plan().Warnings, image.ID, "of project publisher")
				}
				s.update()
				same(t, "image", s.record().Machines[0].Inputs.ImageID, image.ID)
			}, small, fromImageName)
		})
	}
}

func TestAStrangersImageDoesNotTakeOverAName(t *testing.T) {
	t.Parallel()
	addStrangers := func(s *scene) sim.Image {
		return s.cloud.AddImage(sim.Image{Name: imageName, Visibility: "community", ProjectID: "stranger"})
	}
	for _, hidden := range []bool{false, true} {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			official := s.cloud.AddImage(sim.Image{Name: imageName, Hidden: hidden})
			addStrangers(s)
			s.update()
			same(t, "image", s.record().Machines[0].Inputs.ImageID, official.ID)
		}, small, fromImageName)
	}

	play(t, sim.Options{}, func(_ *testing.T, s *scene) {
		first, second := addStrangers(s), addStrangers(s)
		s.fail("2 have that name", first.ID, second.ID)
	}, small, fromImageName)

	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		official := s.cloud.AddImage(sim.Image{Name: imageName, Visibility: "public", ProjectID: "operator"})
		s.update()
		s.serve()
		s.cloud.RenameImage(official.ID, "retired")
		strangers := addStrangers(s)
		same(t, "outdated servers", len(s.plan().Outdated), 0)
		s.edit(func(c *spec.Cluster) { c.Groups[1].Count++ })
		s.fail("no longer offered", strangers.ID, "project stranger")

		s.cloud.AddImage(sim.Image{Name: imageName, Visibility: "community", ProjectID: "operator"})
		same(t, "servers that the same publisher's next image outdates", len(s.plan().Outdated), 2)
	}, small, fromImageName)
}

func TestAStrangersImageDoesNotSucceedThatOfRecoveredServers(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		official := s.cloud.AddImage(sim.Image{Name: imageName, Visibility: "public", ProjectID: "operator"})
		backup := s.record()
		s.update()
		s.join()
		s.restore(backup)
		s.cloud.RenameImage(official.ID, "retired")
		strangers := s.cloud.AddImage(sim.Image{Name: imageName, Visibility: "community", ProjectID: "stranger"})
		wantRefusal := func() {
			wantWords(t, s.tryUpdate(t.Context(), "dev-nodes-1"), "does not say which image", strangers.ID, "project stranger")
		}

		wantRefusal() // in the run that finds the servers
		s.updateOnlyTheState()
		wantRefusal()

		s.edit(func(c *spec.Cluster) { c.Image = strangers.ID })
		s.ok(s.tryUpdate(t.Context(), "dev-nodes-1"))
	}, small, fromImageName)
}

func TestASearchThatGlanceRefusesFindsNoImage(t *testing.T) {
	t.Parallel()
	isSearch := func(r sim.Request) bool { return r.Service == sim.Glance && r.Query.Has("name") }
	isForHidden := func(r sim.Request) bool { return isSearch(r) && r.Query.Has("os_hidden") }
	for _, status := range []int{http.StatusBadRequest, http.StatusForbidden} {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			image := s.cloud.AddImage(sim.Image{Name: imageName, Visibility: "community", ProjectID: "publisher"})
			s.cloud.SetHook(simtest.Always(isForHidden, sim.Fault{Status: status}))
			s.update()
			s.serve()

			s.cloud.RenameImage(image.ID, "retired")
			s.cloud.SetHook(simtest.Always(isSearch, sim.Fault{Status: status}))
			same(t, "problems", len(s.plan().Problems), 0)
			s.edit(func(c *spec.Cluster) { c.Groups[1].Count++ })
			s.fail("this project does not have")
		}, small, fromImageName)
	}
}
