package doctor

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/checkup"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

func keyOf(service *corev1.Service) string { return service.Namespace + "/" + service.Name }

// published returns the Services that the controller serves and that have an address.
func (c *cluster) published() ([]*corev1.Service, error) {
	all, err := c.services()
	return slices.DeleteFunc(slices.Clone(all), func(s *corev1.Service) bool {
		return !c.WantsLoadBalancer(s) || !hasAddress(s)
	}), err
}

// readEndpoints returns the EndpointSlices by the namespace and name of their Service.
func (c *cluster) readEndpoints(ctx context.Context) (map[string][]*discoveryv1.EndpointSlice, error) {
	list, err := c.kube.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}

	byService := map[string][]*discoveryv1.EndpointSlice{}
	for _, slice := range pointers(list.Items) {
		key := slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
		byService[key] = append(byService[key], slice)
	}
	return byService, nil
}

func (c *cluster) slicesOf(service *corev1.Service) ([]*discoveryv1.EndpointSlice, error) {
	byService, err := c.endpoints()
	return byService[keyOf(service)], err
}

// lacksEndpoints reports whether a Service is known to have no ready endpoint.
func (c *cluster) lacksEndpoints(service *corev1.Service) bool {
	endpointSlices, err := c.slicesOf(service)
	return err == nil && !lbservice.AnyReady(endpointSlices)
}

// traffic is what the cloud shows of one Service that has an address.
type traffic struct {
	// observed is false if the Service has no load balancer of this cluster.
	observed   bool
	diagnosis  lb.Diagnosis
	openRanges error
	rangeGaps  []error
	err        error
}

func (c *cluster) checkTraffic(ctx context.Context, r *checkup.Result) {
	if !c.cloud.Config.LoadBalancer.Enabled {
		r.Skip("load balancers are turned off")
		return
	}

	services, err := c.published()
	if err != nil {
		readFailed(r, err)
		return
	}

	if len(services) == 0 {
		r.Passf("no Service has an address")
		return
	}

	manager, nodes, err := c.loadBalancers(ctx)
	if err != nil {
		readFailed(r, err)
		return
	}
	_, err = c.endpoints()
	readFailed(r, err) // the security groups can be judged without them

	found := inventory.Each(services, func(s *corev1.Service) traffic {
		return trafficOf(ctx, manager, c.modelOf(s, nodes))
	})
	observed := 0
	var failure error
	for i, t := range found {
		subject := "Service " + keyOf(services[i])
		switch {
		case t.err != nil:
			failure = cmp.Or(failure, t.err)
		case !t.observed:
			r.Warn(checkup.Finding{
				Object:  subject,
				Problem: "it has an address, but no load balancer of this cluster, so its traffic is not checked",
				Fix: "give cleat doctor the controller's --cluster-name and --cluster-id, " +
					"and check that the credential is of the cluster's project",
			})
		default:
			observed++
			t.report(r, subject, time.Since(c.lastChange(services[i])))
		}
		if c.lacksEndpoints(services[i]) {
			r.Detailf("%s has no ready endpoint", subject)
		}
	}
	r.Passf("the cloud shows nothing in the way of %s", checkup.Count(observed, "Service"))
	r.ReadFailed(failure)
}

func trafficOf(ctx context.Context, manager *lb.Manager, want *model.LoadBalancer) traffic {
	observation, err := manager.Observe(ctx, want)
	if observation == nil {
		return traffic{err: err}
	}
	diagnosis, err := manager.Diagnose(ctx, observation)
	return traffic{
		observed:   true,
		diagnosis:  diagnosis,
		openRanges: observation.OpenRanges(),
		rangeGaps:  observation.RangeGaps(),
		err:        err,
	}
}

// lastChange returns when a Service or its endpoints were last written.
func (c *cluster) lastChange(service *corev1.Service) time.Time {
	objects := []metav1.Object{service}
	endpointSlices, _ := c.slicesOf(service) // checkTraffic reports that they are unread
	for _, slice := range endpointSlices {
		objects = append(objects, slice)
	}

	var times []time.Time
	for _, object := range objects {
		times = append(times, object.GetCreationTimestamp().Time)
		for _, entry := range object.GetManagedFields() {
			if entry.Time != nil {
				times = append(times, entry.Time.Time)
			}
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// report only warns of an obstacle that may pass by itself, until the Service has been unchanged for long enough.
func (t traffic) report(r *checkup.Result, subject string, unchangedFor time.Duration) {
	for _, obstacle := range t.diagnosis.Obstacles {
		severity := checkup.Failed
		if obstacle.Partial {
			severity = checkup.Warning
		}
		if obstacle.MayPass && unchangedFor < t.diagnosis.SettleTime {
			severity = checkup.Warning
			obstacle.Fix = "wait, since the Service or its pods have just changed; if it lasts, " + obstacle.Fix
		}
		r.Add(severity, checkup.Finding{Object: subject, Problem: obstacle.Problem, Fix: obstacle.Fix})
	}
	for _, doubt := range t.diagnosis.Doubts {
		r.Warn(checkup.Finding{Object: subject, Problem: doubt.Problem, Fix: "if it has other clients, " + doubt.Fix})
	}
	for _, gap := range t.rangeGaps {
		r.Warn(checkup.FromError(gap).About(subject))
	}
	if t.openRanges != nil {
		r.Fail(because("its source ranges are not enforced", t.openRanges).About(subject))
	}
}
