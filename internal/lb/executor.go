package lb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// executor runs the steps of one plan.
type executor struct {
	*Manager
	names spec.Names
	// balancer is the one that the steps write to. The step that creates it sets it.
	balancer openstack.Balancer
	// reread is set once balancer is as a wait has found it, after the last write.
	reread bool
}

// apply goes forward as far as it can: a step that the cloud refuses stops only the steps that depend on it.
func (x *executor) apply(ctx context.Context, plan *Plan) error {
	var errs []error
	broken := map[string]bool{}
	for _, step := range plan.Steps {
		if broken[step.chain] {
			continue
		}
		err := step.do(ctx, x)
		if err == nil {
			x.log.Info("Changed the cloud for a Service", "service", x.names.Key(), "change", step.String())
			continue
		}
		errs = append(errs, fmt.Errorf("%s: %w", step, err))
		refused := slices.ContainsFunc([]openstack.Kind{openstack.Invalid, openstack.Quota, openstack.Denied, openstack.NotFound},
			func(kind openstack.Kind) bool { return openstack.Is(err, kind) })
		if refused && step.reason != "" {
			plan.Notices = append(plan.Notices, Notice{step.reason, "The cloud refuses to " + step.String()})
		}
		if step.chain == "" || !refused && step.chain != addressChain {
			break
		}
		broken[step.chain] = true
	}
	return errors.Join(errs...)
}

// settled takes the result of a write to Octavia, and waits until the load balancer accepts the next.
func (x *executor) settled(ctx context.Context, writeErr error) error {
	if writeErr != nil {
		return writeErr
	}
	b, err := x.await(ctx, x.balancer.ID)
	switch {
	case err != nil:
		return err
	case b == nil:
		return fmt.Errorf("load balancer %s was deleted meanwhile", x.balancer.ID)
	case b.Status == openstack.ProvisioningError:
		return fmt.Errorf("load balancer %s %w", b.ID, errWentToError)
	}
	x.balancer, x.reread = *b, true
	return nil
}

var errWentToError = errors.New("went to ERROR")

// deleted takes the result of deleting the load balancer, and waits until it is gone.
func (x *executor) deleted(ctx context.Context, writeErr error) error {
	if writeErr != nil {
		return writeErr
	}
	x.reread = false
	x.balancers.Forget(x.balancer.ID)
	b, err := x.await(ctx, x.balancer.ID)
	if err == nil && b != nil {
		return fmt.Errorf("it is %s and not gone: if this repeats, ask the cloud's operator to look for its ID in Octavia's log", b.Status)
	}
	return err
}

func (x *executor) create(ctx context.Context, b openstack.NewBalancer) error {
	if err := x.creates.check(x.names.UID); err != nil {
		return err
	}
	created, err := x.creates.send(ctx, x.cloud, b)
	if err != nil {
		x.creates.record(x.names.UID, err)
		if len(b.Listeners) > 0 && x.creates.recordRefusal(x.names.UID, err) {
			return fmt.Errorf("%w; the next try creates the parts one by one", err)
		}
		return err
	}
	x.balancer = created
	return x.settled(ctx, nil)
}

// allocate takes a floating IP from the first of the subnets that has one left; with none, Neutron chooses.
func (x *executor) allocate(ctx context.Context, f openstack.NewFloatingIP, subnetIDs []string) error {
	if len(subnetIDs) == 0 {
		subnetIDs = []string{""}
	}
	var err error
	for _, f.SubnetID = range subnetIDs {
		if _, err = x.cloud.CreateFloatingIP(ctx, f); !openstack.Is(err, openstack.Conflict) && !openstack.Is(err, openstack.Invalid) {
			break
		}
	}
	if f.Address.IsValid() && openstack.Is(err, openstack.Denied) {
		return fmt.Errorf("%w; most clouds let only administrators choose an address, so name a floating IP that the project has", err)
	}
	x.creates.record(x.names.UID, err)
	return explainAttach(err)
}

func explainAttach(err error) error {
	if failure, ok := errors.AsType[*openstack.Error](err); ok && failure.Type == "ExternalGatewayForFloatingIPNotFound" {
		return fmt.Errorf("%w; connect the load balancer's subnet to a router whose gateway is that network, "+
			"or set floating-network-id to another, or make the Service internal", err)
	}
	return err
}

func (x *executor) deleteRules(ctx context.Context, rules []openstack.Rule, match func(openstack.Rule) bool) error {
	for _, rule := range rules {
		if !match(rule) {
			continue
		}
		if err := x.cloud.DeleteRule(ctx, rule.ID); err != nil {
			return err
		}
	}
	return nil
}

// deleteGroup first takes the group off every port, with the tag that older controllers put beside it.
func (x *executor) deleteGroup(ctx context.Context, id string) error {
	ports, err := x.network.PortsInGroup(ctx, id)
	if err != nil {
		return err
	}
	var portIDs []string
	for _, port := range ports {
		portIDs = append(portIDs, port.ID)
		if slices.Contains(port.Tags, id) {
			if err := x.cloud.DeletePortTag(ctx, port.ID, id); err != nil {
				return err
			}
		}
	}
	if err := x.portGroups.Remove(ctx, id, portIDs); err != nil {
		return err
	}
	return x.cloud.DeleteSecurityGroup(ctx, id)
}
