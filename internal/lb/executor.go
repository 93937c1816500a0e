package lb

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"strconv"
	"strings"
	"time"

	"cleat/internal/graph"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

var errWentToError = errors.New("went to ERROR")

// executor carries out the operations of one plan, and holds what they hand on to each other.
type executor struct {
	clients clients
	memory  *memory
	reader  *reader
	waiter  waiter
	log     *slog.Logger
	owner   model.Owner

	// loadBalancer is the one that the operations write to. The operation that creates it sets it.
	loadBalancer openstack.LoadBalancer
	// isCurrent tells that loadBalancer was read after the last write to it.
	isCurrent bool

	running    *Operation
	createdIDs map[*Operation]string
	// policyOrders holds the IDs of a listener's policies in their order, once the plan has changed that.
	policyOrders map[model.Port][]string
	// newGroupRules are those that Neutron has put in the security group which the plan has created.
	newGroupRules []openstack.Rule
	// floatingIPs holds those that the plan has updated, by ID, since each further write must name the new revision.
	floatingIPs map[string]openstack.FloatingIP
	// pausedMonitors are those that the plan has deleted, and is yet to make again.
	pausedMonitors []*pausedMonitor
	// pauseFailed tells that a monitor is still there whose members would be cut off by the removal of others.
	pauseFailed bool

	// step, if set, is how long the plan may work on routes from routesBegan on. stepEnded tells that the rest is left.
	step        time.Duration
	routesBegan time.Time
	stepEnded   bool

	// notices tell what the operations did.
	notices  []Notice
	failures []error
}

// apply goes forward as far as it can, and never undoes anything. Octavia takes one write to a load balancer at a time.
func (x *executor) apply(ctx context.Context, plan *Plan) error {
	names := make(map[*Operation]string, len(plan.Operations))
	for i, op := range plan.Operations {
		names[op] = strconv.Itoa(i)
	}

	tasks := make([]graph.Task, len(plan.Operations))
	for i, op := range plan.Operations {
		tasks[i] = graph.Task{
			Name:      names[op],
			Essential: op.closes,
			Run:       func(ctx context.Context) error { return x.run(ctx, op) },
		}
		for _, needed := range op.Needs {
			tasks[i].Needs = append(tasks[i].Needs, names[needed])
		}
	}

	err := graph.Run(ctx, tasks, 1, func(graph.Event) {})
	if len(x.failures) > 0 {
		err = errors.Join(x.failures...) // they name the operations, where the graph's error has only their numbers
	}
	return errors.Join(err, x.lostMonitors())
}

// run carries out one operation. Its error tells the graph how much of the plan may go on.
func (x *executor) run(ctx context.Context, op *Operation) error {
	if x.pauseFailed && op.dropsMembers() {
		return nil // the members stay, and the operations after this one still close their port
	}

	x.checkStep(op)
	if x.stepEnded {
		return nil
	}

	x.running = op
	err := op.action.apply(ctx, x)
	if err == nil {
		name := path.Join(x.owner.Namespace, x.owner.Name)
		x.log.Info("Changed the cloud for "+x.owner.KindWithArticle(),
			strings.ToLower(x.owner.Kind), name, "change", op.String())
		return nil
	}
	x.failures = append(x.failures, fmt.Errorf("%s: %w", op, err))

	if update, ok := op.action.(updatePool); ok && update.change.Method != nil && isRefusal(err) {
		x.notice(reasonMethodUnknown, "The cloud refuses to %s", op)
	}

	_, isPause := op.action.(pauseMonitor)
	// A failure of Neutron's floating IPs or of Barbican stops no write to Octavia that does not need them.
	outsideOctavia := op.sequence == addressSequence || op.Summary().Kind == kindCertificate
	stillPending := isWait(err) && !outsideOctavia
	store, _ := op.action.(storeCertificate)
	switch {
	case store.othersServe && openstack.Is(err, openstack.Unavailable):
		return graph.Abort(err)
	case stillPending, errors.Is(err, errWentToError): // Octavia takes no write to the load balancer now
		return graph.Abort(err)
	case isPause:
		x.pauseFailed = true
		return graph.Halt(err)
	case outsideOctavia, isRefusal(err):
		return err
	default: // the write may have taken effect, so the plan may be out of date
		return graph.Halt(err)
	}
}

// checkStep ends a step that has run out, but only where a pool or a policy begins. The writes before the first of
// these do not count, so that members which keep changing cannot starve the routes.
func (x *executor) checkStep(op *Operation) {
	switch op.action.(type) {
	case createPool, createPolicy, deletePolicy:
	default:
		return
	}
	if x.routesBegan.IsZero() {
		x.routesBegan = time.Now()
	}
	if x.step > 0 && time.Since(x.routesBegan) > x.step && len(x.pausedMonitors) == 0 {
		x.stepEnded = true
	}
}

// isRefusal reports whether the cloud has turned one request down for good, which says nothing about the others.
func isRefusal(err error) bool {
	return openstack.Is(err, openstack.Invalid) || openstack.Is(err, openstack.Quota) ||
		openstack.Is(err, openstack.Denied) || openstack.Is(err, openstack.NotFound)
}

func (x *executor) notice(reason, format string, args ...any) {
	x.notices = append(x.notices, Notice{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// recordID notes the ID of the resource that the running operation has created.
func (x *executor) recordID(id string) { x.createdIDs[x.running] = id }

// idOf returns "" for the zero value.
func (x *executor) idOf(r ref) string {
	if r.createdBy != nil {
		return x.createdIDs[r.createdBy]
	}
	return r.id
}

func (x *executor) idsOf(refs []ref) []string {
	ids := make([]string, len(refs))
	for i, r := range refs {
		ids[i] = x.idOf(r)
	}
	return ids
}

// awaitWrite waits until Octavia has finished a write that it has accepted, and takes the next.
// deletedIDs are those of the children that the write removes.
func (x *executor) awaitWrite(ctx context.Context, deletedIDs ...string) error {
	b, err := x.waiter.awaitChange(ctx, x.loadBalancer)
	if err != nil {
		return err
	}
	return x.continueWith(ctx, b, deletedIDs...)
}

// continueWith takes up the load balancer as a wait has found it, once its children are finished too.
func (x *executor) continueWith(ctx context.Context, b *openstack.LoadBalancer, deletedIDs ...string) error {
	b, err := x.waiter.awaitChildren(ctx, b, deletedIDs...)
	switch {
	case err != nil:
		return err
	case b == nil:
		return fmt.Errorf("load balancer %s was deleted meanwhile", x.loadBalancer.ID)
	case b.Status == openstack.ProvisioningError:
		return fmt.Errorf("load balancer %s %w", b.ID, errWentToError)
	}

	x.loadBalancer = *b
	x.isCurrent = true
	return nil
}
