package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/checkup"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

const (
	defaultClusterName = "kubernetes"
	// maxReasons is how many bytes of a refusal a finding shows.
	maxReasons = 4096
)

func (c *cluster) checkServices(ctx context.Context, r *checkup.Result) {
	all, err := c.services()
	if unread(r, err) {
		return
	}
	wanted := slices.DeleteFunc(slices.Clone(all), func(s *corev1.Service) bool { return !c.WantsLoadBalancer(s) })
	pending := slices.DeleteFunc(slices.Clone(wanted), func(s *corev1.Service) bool { return len(s.Status.LoadBalancer.Ingress) > 0 })
	r.Passf("%s of type LoadBalancer, none pending", checkup.Count(len(wanted), "Service"))
	defer c.judgeRequests(r, wanted)
	if len(pending) == 0 {
		return
	}
	preview, err := c.previewer(ctx)
	unread(r, err)
	for i, refusal := range inventory.Each(pending, preview) {
		weight, f := c.whyPending(pending[i], refusal)
		r.Add(weight, f.About("Service "+pending[i].Namespace+"/"+pending[i].Name))
	}
}

// judgeRequests finds the annotations that have no effect, and the Services that have an address but ask for
// something impossible. Those go on serving.
func (c *cluster) judgeRequests(r *checkup.Result, services []*corev1.Service) {
	if c.cloud.Client == nil || !c.cloud.Config.LoadBalancer.Enabled { // without a login the classes may be unread
		return
	}

	for _, s := range services {
		request, subject := spec.Build(s, defaultClusterName, c.cloud.Config), "Service "+s.Namespace+"/"+s.Name

		if err := errors.Join(request.Problems...); err != nil && request.HasStatus {
			r.Warn(because("it has an address, but its changes are not applied unless they narrow it", err.Error()).About(subject))
		}
		for _, message := range request.Unknown {
			r.Warn(unknownAnnotation(message).About(subject))
		}
	}
}

// unknownAnnotation advises what holds for any unknown key, unless the message names the one that was meant.
func unknownAnnotation(message string) checkup.Finding {
	if strings.Contains(message, "; did you mean") || strings.Contains(message, ": write ") {
		return checkup.FromError(errors.New(message))
	}
	return checkup.Finding{Problem: message, Fix: "remove it, unless another program reads it"}
}

// previewer returns a function that says why the controller would refuse a Service. Without the cloud, that knows
// only the faults of the Service itself.
func (c *cluster) previewer(ctx context.Context) (func(*corev1.Service) error, error) {
	name := c.clusterName()
	offline := func(s *corev1.Service) error {
		request := spec.Build(s, name, c.cloud.Config)
		return errors.Join(slices.Concat(request.PlacementDoubts, request.Problems)...)
	}
	if !c.cloud.Works(openstack.Neutron) || !c.cloud.Works(openstack.Octavia) {
		return func(s *corev1.Service) error {
			if c.cloud.Client == nil { // the settings may be unread, and with them the classes
				return nil
			}
			return offline(s)
		}, nil
	}
	manager, members, err := c.loadBalancers(ctx)
	if err != nil {
		return offline, err
	}
	return func(s *corev1.Service) error {
		plan, err := manager.Preview(ctx, s, members)
		if err != nil {
			return err
		}
		if plan.Err != nil && plan.LoadBalancerID != "" {
			if b, _ := c.cloud.Client.LoadBalancer(ctx, plan.LoadBalancerID); b != nil && b.Status.Pending() {
				return busy{plan.Err}
			}
		}
		return plan.Err
	}, nil
}

func (c *cluster) clusterName() string {
	return cmp.Or(c.Name, c.program(kindController).flag("cluster-name"), defaultClusterName)
}

// balancers returns a Manager like the controller's, and the Nodes to give it.
func (c *cluster) loadBalancers(ctx context.Context) (*lb.Manager, []spec.Node, error) {
	all, err := c.services()
	if err != nil {
		return nil, nil, err
	}
	nodes, err := c.nodes()
	if err != nil {
		return nil, nil, err
	}
	ids, err := c.IDs(ctx, c.kube, all, cmp.Or(c.ID, c.program(kindController).flag("cluster-id")))
	if err != nil {
		return nil, nil, err
	}

	exists := map[string]bool{}
	for _, s := range all {
		exists[keyOf(s)] = c.WantsLoadBalancer(s)
	}
	manager := lb.NewManager(ctx, lb.Options{
		Cloud: c.cloud.Client, Config: c.cloud.Config, Cluster: lb.Cluster{Name: c.clusterName(), IDs: ids, PodRanges: c.givenPodRanges()},
		Exists: func(key string) bool { return exists[key] }, Services: func() []*corev1.Service { return all }, EndpointSlices: c.slicesOf,
	})
	return manager, spec.NewNodes(nodes), nil
}

// busy is a refusal that ends when Octavia has finished.
type busy struct{ error }

func (c *cluster) whyPending(service *corev1.Service, refusal error) (checkup.Status, checkup.Finding) {
	const state = "it is pending"
	weight, f := c.waiting(service, state)
	switch event := c.lastWarning(service); {
	case !c.cloud.Config.LoadBalancer.Enabled:
		return checkup.Warning, checkup.Finding{
			Problem: state + ", and load balancers are turned off", Setting: checkup.SettingOf(c.cloud.Config, "[LoadBalancer] enabled"),
			Fix: "set [LoadBalancer] enabled = true, unless another controller serves it",
		}
	case errors.As(refusal, new(busy)) && weight == checkup.Warning:
		return weight, f
	case refusal != nil:
		return checkup.Failed, because(state, refusal.Error())
	case event != "":
		return checkup.Failed, because(state+", and its last warning says", event)
	}
	return weight, f
}

// because splits a reason, which may have a line for each of several faults, into problem and fix.
func because(state, reasons string) checkup.Finding {
	var problems, fixes []string
	for reason := range strings.Lines(spec.Shorten(reasons, maxReasons)) {
		f := checkup.FromError(errors.New(reason))
		problems, fixes = append(problems, f.Problem), append(fixes, f.Fix)
	}
	return checkup.Finding{Problem: state + ": " + strings.Join(problems, "; "), Fix: strings.Join(slices.Compact(fixes), "; ")}
}
