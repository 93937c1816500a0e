package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// removalGrace is how long Nova must answer 404 for a server that Neutron does not confirm as gone.
const removalGrace = 10 * time.Minute

// reasonKept is the reason of the Event on a Node that stays although Nova does not know its server.
const reasonKept = "ServerMissingNodeKept"

// absence is an unbroken period in which Nova has answered 404 for a Node's server.
type absence struct {
	since time.Time
	// checked is when the cloud was last asked for proof.
	checked time.Time
	// notReadySince is from the Node's condition. Nobody asks about a Node while it is Ready, so only a change of this
	// time shows that the Node was Ready in between, which ends the period.
	notReadySince time.Time
}

// InstanceShutdown reports whether a Node's server is known to be shut off.
func (i *Instances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	server, err := i.server(ctx, node, inventory.Freshness{MaxAge: maxAge})
	if hasNoServer(err) || openstack.Is(err, openstack.NotFound) {
		return false, nil
	}
	return server.Status == "SHUTOFF", err
}

// InstanceExists reports whether a Node's server may still exist. On false the caller deletes the Node at once.
func (i *Instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	if node.Spec.ProviderID == "" {
		return true, nil // finding no match proves nothing
	}

	_, err := i.server(ctx, node, inventory.Freshness{MaxAge: maxAge})
	if openstack.Is(err, openstack.NotFound) {
		gone, err := i.confirmGone(ctx, node)
		return !gone, err
	}

	i.absences.set(node, absence{})
	if hasNoServer(err) {
		return true, nil
	}
	return true, err
}

// hasNoServer reports whether err says that a Node is tied to no server, which is no failure of the cloud.
func hasNoServer(err error) bool {
	return errors.Is(err, ErrLeftAlone) || errors.As(err, new(*MatchError))
}

// confirmGone decides whether a Node may be deleted, after Nova has answered 404 for its server. In an outage Nova may
// answer so for servers that run.
func (i *Instances) confirmGone(ctx context.Context, node *v1.Node) (bool, error) {
	id, err := ParseProviderID(node.Spec.ProviderID)
	if err != nil {
		return false, err
	}
	missing := "Nova does not know server " + id.ServerID

	if doubt := i.whyLookupMayBeWrong(node, id); doubt != "" {
		i.warn(node, reasonKept, missing+", but "+doubt+". Delete the Node yourself if its machine is gone")
		return false, nil
	}

	period, checkDue := i.noteAbsence(node)
	if !checkDue {
		return false, nil
	}

	verdict, err := inventory.NodeServerAbsence(ctx, i.cloud, id.ServerID)
	doubt := verdict.Doubt
	if errors.Is(err, inventory.ErrUnconfirmed) {
		i.options.Log.Warn("Cannot confirm that a server is gone", "server", id.ServerID, "err", err)
		doubt = "its ports cannot be read"
	}

	novaStillAnswers404 := verdict.Gone || doubt != ""
	if !novaStillAnswers404 {
		i.absences.set(node, absence{})
		return false, err
	}

	confirmedByNeutron := verdict.Gone
	graceIsOver := time.Since(period.since) >= removalGrace
	if confirmedByNeutron || graceIsOver {
		i.options.Log.Info("The server of a Node is gone", "node", node.Name, "server", id.ServerID)
		return true, nil
	}

	deadline := period.since.Add(removalGrace).UTC().Format(time.RFC3339)
	message := fmt.Sprintf("%s, but %s. The Node is removed if that lasts until %s", missing, doubt, deadline)
	i.warn(node, reasonKept, message)
	return false, nil
}

// whyLookupMayBeWrong says why Nova may have been asked for the wrong ID or in the wrong region, or returns "".
func (i *Instances) whyLookupMayBeWrong(node *v1.Node, id ProviderID) string {
	if !uuidForm.MatchString(id.ServerID) {
		return "that is not a UUID, so the provider ID may be wrong"
	}

	region := i.region
	if regions := i.cloud.Login().Catalog.Regions(); region == "" && len(regions) == 1 {
		region = regions[0]
	}
	for _, label := range []string{v1.LabelTopologyRegion, v1.LabelFailureDomainBetaRegion} {
		if value := node.Labels[label]; value != "" && value != LabelValue(region) {
			return fmt.Sprintf("the Node has the label %s=%s, and [Global] region is %q", label, value, i.region)
		}
	}
	return ""
}

// noteAbsence starts or continues a Node's period of absence. checkDue is true once in maxAge, which limits how often
// the cloud is asked for proof.
func (i *Instances) noteAbsence(node *v1.Node) (period absence, checkDue bool) {
	notReadySince := lastReadyTransition(node)
	period = i.absences.update(node, func(a *absence) {
		if a.since.IsZero() || !a.notReadySince.Equal(notReadySince) {
			*a = absence{since: time.Now(), notReadySince: notReadySince}
		}
		checkDue = time.Since(a.checked) >= maxAge
		if checkDue {
			a.checked = time.Now()
		}
	})
	return period, checkDue
}

// lastReadyTransition is zero for a Node without the condition Ready.
func lastReadyTransition(node *v1.Node) time.Time {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}
