package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/checkup"
	"cleat/internal/installed"
	"cleat/internal/inventory"
	"cleat/internal/lb"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
)

// defaultClusterName is that of a controller or driver that is given none.
const defaultClusterName = "kubernetes"

// checkServices says why Services are pending, and what is wrong in their annotations.
func (c *cluster) checkServices(ctx context.Context, r *checkup.Result) {
	all, err := c.services()
	if err != nil {
		readFailed(r, err)
		return
	}

	wanted := slices.DeleteFunc(slices.Clone(all), func(s *corev1.Service) bool { return !c.WantsLoadBalancer(s) })
	r.Passf("%s of type LoadBalancer, none pending", checkup.Count(len(wanted), "Service"))
	if pending := slices.DeleteFunc(slices.Clone(wanted), hasAddress); len(pending) > 0 {
		c.reportPending(ctx, r, pending)
	}
	c.checkRequests(r, wanted)
}

func hasAddress(service *corev1.Service) bool { return len(service.Status.LoadBalancer.Ingress) > 0 }

func (c *cluster) reportPending(ctx context.Context, r *checkup.Result, pending []*corev1.Service) {
	preview, err := c.previewer(ctx)
	readFailed(r, err) // the faults of the Services themselves are still found

	refusals := inventory.Each(pending, preview)
	for i, service := range pending {
		severity, f := c.whyPending(service, refusals[i])
		r.Add(severity, f.About("Service "+keyOf(service)))
	}
}

// checkRequests finds the annotations that have no effect, and the Services that have an address but ask for
// something impossible. Those go on serving.
func (c *cluster) checkRequests(r *checkup.Result, services []*corev1.Service) {
	if c.cloud.Client == nil || !c.cloud.Config.LoadBalancer.Enabled { // without a login the classes may be unread
		return
	}

	for _, s := range services {
		request, object := lbservice.Read(s, c.cloud.Config).Model, "Service "+keyOf(s)
		if err := errors.Join(request.Problems...); err != nil && request.Record.HasStatus {
			r.Warn(because("it has an address, but its changes are not applied unless they narrow it", err).About(object))
		}
		for _, ignored := range request.Ignored {
			r.Warn(checkup.FromErrorOr(ignored, "remove it, unless another program reads it").About(object))
		}
	}
}

// previewer returns a function that says why the controller would refuse a Service. Without the cloud, that knows
// only the faults of the Service itself.
func (c *cluster) previewer(ctx context.Context) (func(*corev1.Service) error, error) {
	if c.cloud.Client == nil { // the settings may be unread, and with them the classes
		return func(*corev1.Service) error { return nil }, nil
	}

	offline := func(s *corev1.Service) error {
		request := lbservice.Read(s, c.cloud.Config).Model
		return errors.Join(slices.Concat(request.PlacementDoubts, request.Problems)...)
	}
	if !c.cloud.Works(openstack.Neutron) || !c.cloud.Works(openstack.Octavia) {
		return offline, nil
	}

	manager, nodes, err := c.loadBalancers(ctx)
	if err != nil {
		return offline, err
	}
	return func(s *corev1.Service) error { return c.preview(ctx, manager, c.modelOf(s, nodes)) }, nil
}

// preview returns the error with which the controller would refuse a Service, if any.
func (c *cluster) preview(ctx context.Context, manager *lb.Manager, want *model.LoadBalancer) error {
	plan, err := manager.Preview(ctx, want)
	if err != nil {
		return err
	}
	if plan.Err == nil || plan.LoadBalancerID == "" {
		return plan.Err
	}

	loadBalancer, _ := c.cloud.Client.LoadBalancer(ctx, plan.LoadBalancerID) // it can only soften the finding
	if loadBalancer != nil && loadBalancer.Status.Pending() {
		return busyError{plan.Err}
	}
	return plan.Err
}

// busyError is a refusal that ends when Octavia has finished.
type busyError struct{ error }

func (e busyError) Unwrap() error { return e.error }

func (c *cluster) clusterName() string {
	return cmp.Or(c.Name, c.program(installed.Controller).Flag("cluster-name"), defaultClusterName)
}

// loadBalancers returns a Manager like the controller's, and the Nodes to give it.
func (c *cluster) loadBalancers(ctx context.Context) (*lb.Manager, []model.Node, error) {
	all, err := c.services()
	if err != nil {
		return nil, nil, err
	}
	nodes, err := c.nodes()
	if err != nil {
		return nil, nil, err
	}
	ids, err := c.IDs(ctx, c.kube, all, cmp.Or(c.ID, c.program(installed.Controller).Flag("cluster-id")))
	if err != nil {
		return nil, nil, err
	}

	manager := lb.NewManager(ctx, lb.Options{
		Cloud:     c.cloud.Client,
		Config:    c.cloud.Config,
		Cluster:   owner.Cluster{Name: c.clusterName(), IDs: ids},
		PodRanges: c.givenPodRanges(),
		Directory: lbservice.DirectoryOf(all, c.WantsLoadBalancer),
	})
	return manager, lbservice.NewNodes(nodes), nil
}

// modelOf returns what the controller makes of a Service.
func (c *cluster) modelOf(service *corev1.Service, nodes []model.Node) *model.LoadBalancer {
	builder := lbservice.Builder{Config: c.cloud.Config, EndpointSlices: c.slicesOf}
	return builder.Build(service, nodes).Model
}

func (c *cluster) whyPending(service *corev1.Service, refusal error) (checkup.Status, checkup.Finding) {
	const state = "it is pending"
	severity, f := c.explainWait(service, state)
	isNewAndBusy := severity == checkup.Warning && errors.As(refusal, new(busyError))

	switch event := c.lastWarning(service); {
	case !c.cloud.Config.LoadBalancer.Enabled:
		return checkup.Warning, checkup.Finding{
			Problem: state + ", and load balancers are turned off",
			Setting: checkup.SettingOf(c.cloud.Config, "[LoadBalancer] enabled"),
			Fix:     "set [LoadBalancer] enabled = true, unless another controller serves it",
		}
	case isNewAndBusy:
		return severity, f
	case refusal != nil:
		return checkup.Failed, because(state, refusal)
	case event != "":
		return checkup.Failed, becauseOfMessage(state+", and its last warning says", event)
	}
	return severity, f
}
