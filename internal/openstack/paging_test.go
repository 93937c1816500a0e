package openstack_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func (r *rig) addPorts(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = r.cloud.AddPort(sim.PortSpec{}).ID
	}
	return ids
}

func TestListsAreWholeAndFilteredOnAnyCloud(t *testing.T) {
	for _, options := range []sim.Options{{}, {PageSize: 1}, {PageSize: 7}, {PageSize: 50, IgnoreFilters: true}} {
		inBubble(t, options, func(t *testing.T, r *rig) {
			want := r.addPorts(150)[:120] // more than fit in one URL
			ports, err := r.PortsByID(t.Context(), slices.Concat(want, want[:3], []string{""})...)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, port := range ports {
				got = append(got, port.ID)
			}
			if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(got))); diff != "" {
				t.Errorf("page size %d (-want +got):\n%s", options.PageSize, diff)
			}
			r.wantMetric("openstack_api_requests_total", "port_list", 2)
		})
	}
}

func TestEmptyFilterMatchesNothing(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.addPorts(1)
		if ports, err := r.PortsOfDevices(t.Context(), ""); len(ports) > 0 || err != nil {
			t.Errorf("PortsOfDevices = %v, %v; want none", ports, err)
		}
	})
}

func TestFailedPageFailsTheList(t *testing.T) {
	for name, fault := range map[string]sim.Fault{
		"error": {Status: http.StatusInternalServerError},
		"HTML":  {Status: http.StatusOK, Body: "<html></html>"},
		"null":  {Status: http.StatusOK, Body: `{"ports": null}`},
		"deleted marker": {
			Status: http.StatusNotFound,
			Body:   `{"NeutronError": {"type": "PortNotFound", "message": "Port m could not be found."}}`,
		},
	} {
		inBubble(t, sim.Options{PageSize: 2}, func(t *testing.T, r *rig) {
			r.cloud.SetHook(simtest.Nth(2, toNeutron, fault))
			ports, err := r.PortsByID(t.Context(), r.addPorts(5)...)
			if ports != nil || !openstack.Is(err, openstack.Unavailable) {
				t.Errorf("%s: got %d ports and %#v; want none, and Unavailable", name, len(ports), err)
			}
		})
	}
}

func linkedPage(marker string) sim.Fault {
	return sim.Fault{Status: http.StatusOK, Body: fmt.Sprintf(`{"networks": [{"id": "n"}], "networks_links": [
		{"rel": "previous", "href": "http://a.test/?marker=back"},
			{"rel": "next", "href": "http://a.test/?marker=%s"}]}`, marker)}
}

func TestNextLinkGetsItsFiltersBack(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Nth(1, toNeutron, linkedPage(r.seed.NetworkID)))
		if _, err := r.ExternalNetworks(t.Context()); err != nil {
			t.Fatal(err)
		}
		query := r.cloud.Requests().To(sim.Neutron)[1].Query
		if query.Get("marker") != r.seed.NetworkID || query.Get("router:external") != "true" {
			t.Errorf("the second page was asked for with %v", query)
		}
	})
}

func TestPagesThatLoopAreAnError(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Always(toNeutron, linkedPage("same")))
		_, err := r.ExternalNetworks(t.Context())
		wantErrorText(t, err, "pages never end")
	})
}

func TestPagesAreLimited(t *testing.T) {
	inBubble(t, sim.Options{NoRequestLog: true}, func(t *testing.T, r *rig) {
		pages := 0
		r.cloud.SetHook(func(sim.Request) sim.Fault {
			pages++
			return linkedPage(fmt.Sprint(pages))
		})
		_, err := r.ExternalNetworks(t.Context())
		wantErrorText(t, err, "list networks", "more than the 10000 pages", "raise the service's page size")
		if pages != 10000 || !openstack.Is(err, openstack.Unavailable) {
			t.Errorf("got %#v after %d pages; want Unavailable after 10000", err, pages)
		}
	})
}

func TestAnswersAreLimited(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Always(toNeutron, sim.Fault{Status: http.StatusOK, Body: strings.Repeat("x", 128<<20+1)}))
		_, err := r.ExternalNetworks(t.Context())
		wantErrorText(t, err, "list networks", "more than the 128 MiB", "limit the service's page size")
		if requests := r.cloud.Requests().To(sim.Neutron); len(requests) != 1 || !openstack.Is(err, openstack.Unavailable) {
			t.Errorf("got %#v after %d requests; want Unavailable after one", err, len(requests))
		}
	})
}

func TestOctaviaWithoutAPageLimitIsListed(t *testing.T) {
	inBubble(t, sim.Options{OctaviaUnlimitedPages: true}, func(t *testing.T, r *rig) {
		for range 3 {
			simtest.ByHand(t, r.cloud, sim.Octavia, http.MethodPost, "/v2.0/lbaas/loadbalancers",
				fmt.Sprintf(`{"loadbalancer": {"vip_subnet_id": %q}}`, r.seed.SubnetID))
		}
		if all, err := r.LoadBalancers(t.Context()); len(all) != 3 || err != nil {
			t.Errorf("got %d load balancers and %v, want 3", len(all), err)
		}
		if err := r.Reach(t.Context(), openstack.Octavia); err != nil {
			t.Error(err)
		}
	})
}

func TestNextLinkWithoutAUsableLimitIsFollowed(t *testing.T) {
	limitInLink := regexp.MustCompile(`limit=\d+`)
	for _, limit := range []string{"None", "-1", ""} {
		r := newRig(t, sim.Options{PageSize: 1})
		r.options.Transport = transportFunc(func(request *http.Request) (*http.Response, error) {
			answer, err := r.cloud.RoundTrip(request)
			if err != nil {
				return nil, err
			}
			body, err := io.ReadAll(answer.Body)
			answer.Body = io.NopCloser(bytes.NewReader(limitInLink.ReplaceAll(body, []byte("limit="+limit))))
			return answer, err
		})
		r.start(r.passwordConf())
		for _, name := range []string{"a", "b"} {
			r.cloud.AddServer(sim.ServerSpec{Name: name})
			r.cloud.AddVolume(sim.Volume{Name: "twin"})
		}

		subnets, subnetsErr := r.Subnets(t.Context())
		volumes, volumesErr := r.VolumesNamed(t.Context(), "twin")
		images, imagesErr := r.Images(t.Context())
		servers := 0
		serversErr := r.ServerPages(t.Context(), 1, func(page []openstack.Server) bool {
			servers += len(page)
			return true
		})
		counts := []int{len(subnets), len(volumes), len(images), servers}
		err := errors.Join(subnetsErr, volumesErr, imagesErr, serversErr)
		if err != nil || !slices.Equal(counts, []int{2, 2, 2, 2}) {
			t.Errorf("limit=%s: got %v and %v, want two of each", limit, counts, err)
		}
	}
}
