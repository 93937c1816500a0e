package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/checkup"
	"cleat/internal/installed"
	"cleat/internal/inventory"
	"cleat/internal/route"
)

// checkRoutes looks for security groups that keep routed pods out.
func (c *cluster) checkRoutes(ctx context.Context, r *checkup.Result) {
	controller, routerID := c.program(installed.Controller), c.cloud.Config.Route.RouterID
	if routerID == "" || controller.Flag("configure-cloud-routes") == "false" {
		r.Passf("no routes are managed")
		return
	}

	objects, err := c.nodes()
	if err != nil {
		readFailed(r, err)
		return
	}

	nodes := route.NodesOf(objects)
	podRanges := c.podRanges(nodes)
	if len(podRanges) == 0 {
		r.Passf("no Node has a pod range")
		return
	}

	plan, err := c.planPodGroups(ctx, routerID, podRanges, nodes)
	if err != nil {
		r.ReadFailed(err)
		return
	}

	r.Passf("no security group keeps the pods of one Node from those of another")
	for _, blockage := range plan.Blockages {
		subject := "Node " + blockage.Nodes[0]
		if more := len(blockage.Nodes) - 1; more > 0 {
			subject += fmt.Sprintf(" and %d more", more)
		}
		severity := checkup.Failed
		if blockage.Limited {
			severity = checkup.Warning
		}
		r.Add(severity, checkup.Finding{
			Object:  subject,
			Problem: "pods on other Nodes cannot reach its own: " + blockage.Problem,
			Fix:     blockage.Fix,
		})
	}
}

func (c *cluster) planPodGroups(
	ctx context.Context, routerID string, podRanges []netip.Prefix, nodes []route.Node,
) (route.GroupPlan, error) {
	table, err := route.NewTable(c.cloud.Client, routerID, podRanges)
	if err != nil {
		return route.GroupPlan{}, err
	}
	steps, err := table.Preview(ctx, nodes)
	if err != nil {
		return route.GroupPlan{}, err
	}
	return route.NewGroups(table, inventory.NewNetwork(ctx, c.cloud.Client), false).Plan(ctx, steps, 0)
}

// givenPodRanges returns those of the doctor's --cluster-cidr, or else of the controller's.
func (c *cluster) givenPodRanges() []netip.Prefix {
	if len(c.PodRanges) > 0 {
		return c.PodRanges
	}

	var ranges []netip.Prefix
	for text := range strings.SplitSeq(c.program(installed.Controller).Flag("cluster-cidr"), ",") {
		if given, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			ranges = append(ranges, given.Masked())
		}
	}
	return ranges
}

// podRanges returns the cluster's. If neither flag gives them, they are the smallest that hold those of all Nodes.
func (c *cluster) podRanges(nodes []route.Node) []netip.Prefix {
	ranges := c.givenPodRanges()
	if len(ranges) > 0 {
		return ranges
	}

	for _, node := range nodes {
		for _, pods := range node.PodRanges {
			i := slices.IndexFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == pods.Addr().Is4() })
			if i < 0 {
				ranges = append(ranges, pods)
				continue
			}
			// Widen the range of that IP family until it holds this Node's too.
			for ranges[i].Bits() > pods.Bits() || !ranges[i].Contains(pods.Addr()) {
				ranges[i] = netip.PrefixFrom(ranges[i].Addr(), ranges[i].Bits()-1).Masked()
			}
		}
	}
	return ranges
}
