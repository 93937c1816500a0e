package sim

import (
	"net/http"
	"slices"
	"time"
)

const (
	pendingCreate = "PENDING_CREATE"
	pendingUpdate = "PENDING_UPDATE"
	pendingDelete = "PENDING_DELETE"
)

// Operation is a kind of work that Octavia does after it has answered.
type Operation int

// The operations. A change is any write to a child, or an update of the load balancer itself.
const (
	CreateLoadBalancer Operation = iota
	ChangeLoadBalancer
	DeleteLoadBalancer
)

// octaviaWork is what one write has left to do. A load balancer has at most one.
type octaviaWork struct {
	outcome Outcome
	// subjects are being created, changed or deleted.
	subjects []part
	// parents are only PENDING_UPDATE meanwhile, and so refuse other writes.
	parents []part
}

// FailNext makes the next operation of a kind end in ERROR. After a failed change to a child it is the
// child that is in ERROR, and the load balancer is ACTIVE again. Each call spoils one more operation.
func (c *Cloud) FailNext(op Operation) { c.queueOutcome(op, Fails) }

// StallNext makes the next operation of a kind stay PENDING until SetProvisioningStatus makes its
// load balancer ACTIVE.
func (c *Cloud) StallNext(op Operation) { c.queueOutcome(op, Stalls) }

func (c *Cloud) queueOutcome(op Operation, outcome Outcome) {
	defer c.lock()()
	c.octavia.outcomes[op] = append(c.octavia.outcomes[op], outcome)
}

// SetProvisioningStatus forces a status, such as ERROR or PENDING_UPDATE, on a load balancer
// or any of its children. It lasts until Octavia accepts a write to that resource, or
// until ACTIVE is set, which also finishes a load balancer's work in progress.
func (c *Cloud) SetProvisioningStatus(id, status string) {
	defer c.lock()()
	lb, p := c.needPart(id)
	c.forceStatus(lb, p, status)
}

// Step finishes the next piece of work at once, where Settle finishes all. It reports whether there was one.
func (c *Cloud) Step() bool {
	defer c.lock()()
	if len(c.jobs) == 0 {
		return false
	}
	c.nextJob().run()
	return true
}

func (c *Cloud) forceStatus(lb *LoadBalancer, p part, status string) {
	if p == part(lb) && lb.work != nil {
		lb.work.outcome = Stalls
		if status == statusActive {
			lb.statusForced, lb.work.outcome = false, Succeeds
			c.finishOctaviaWork(lb)
		}
	}
	c.setPartStatus(p, status)
	p.provisioned().statusForced = status != statusActive
}

func (c *Cloud) setPartStatus(p part, status string) {
	state := p.provisioned()
	state.ProvisioningStatus, state.UpdatedAt, state.statusForced = status, c.timestamp(), false
}

// startOctaviaWork queues the end of some work, whose subjects already have their PENDING status.
func (c *Cloud) startOctaviaWork(lb *LoadBalancer, op Operation, w *octaviaWork) {
	if queue := c.octavia.outcomes[op]; len(queue) > 0 {
		w.outcome, c.octavia.outcomes[op] = queue[0], queue[1:]
	}
	for _, p := range w.parents {
		if !p.provisioned().statusForced {
			c.setPartStatus(p, pendingUpdate)
		}
	}

	d := c.opts.Durations
	takes := []time.Duration{d.LoadBalancerCreate, d.LoadBalancerChange, d.LoadBalancerDelete}[op]
	if d.OneWorker {
		takes += max(c.octavia.busyUntil.Sub(c.now), 0)
		c.octavia.busyUntil = c.now.Add(takes)
	}
	if lb.Provider == providerOVN && w.outcome == Succeeds {
		c.startOVN(lb, ovnTasks(w.subjects), takes)
		return
	}

	lb.work = w
	c.after(takes, func() {
		if lb.work == w && w.outcome != Stalls {
			c.finishOctaviaWork(lb)
		}
	})
}

// change starts work on children, which locks the load balancer and the given parents.
func (c *Cloud) change(lb *LoadBalancer, parents []part, subjects ...part) {
	c.startOctaviaWork(lb, ChangeLoadBalancer, &octaviaWork{
		subjects: subjects,
		parents:  append(slices.Clone(parents), lb),
	})
}

func (c *Cloud) finishOctaviaWork(lb *LoadBalancer) {
	w := lb.work
	lb.work = nil
	if !isLeaving(lb) && lb.hasInvalidConfig() {
		w.outcome = Fails
	}
	c.rereadCertificates(lb)

	for _, p := range w.subjects {
		state := p.provisioned()
		switch status := state.ProvisioningStatus; {
		case state.statusForced:
		case w.outcome == Fails:
			c.setPartStatus(p, statusError)
		case status == pendingDelete:
			c.removePart(lb, p)
			c.updateHealth(p, status)
		default:
			c.setPartStatus(p, statusActive)
			c.updateHealth(p, status)
		}
	}

	for _, p := range w.parents {
		if !p.provisioned().statusForced {
			c.setPartStatus(p, statusActive)
		}
	}
}

// removePart removes a part. A listener takes its policies along, but not its pools. A pool takes its members
// and monitor along.
func (c *Cloud) removePart(lb *LoadBalancer, p part) {
	switch gone := p.(type) {
	case *LoadBalancer:
		c.releaseVIP(lb)
		c.octavia.loadBalancers.remove(lb.ID)
	case *Listener:
		lb.Listeners = where(lb.Listeners, func(l *Listener) bool { return l != gone })
	case *Pool:
		for _, listener := range where(lb.Listeners, func(l *Listener) bool { return l.DefaultPoolID == gone.ID }) {
			listener.DefaultPoolID = ""
		}
		lb.Pools = where(lb.Pools, func(pool *Pool) bool { return pool != gone })
	case *L7Policy:
		gone.listener.Policies = where(gone.listener.Policies, func(policy *L7Policy) bool { return policy != gone })
		c.renumberPolicies(gone.listener)
	case *L7Rule:
		gone.policy.Rules = where(gone.policy.Rules, func(rule *L7Rule) bool { return rule != gone })
	case *Member:
		gone.pool.Members = where(gone.pool.Members, func(m *Member) bool { return m != gone })
	case *Monitor:
		if gone.pool.Monitor == gone {
			gone.pool.Monitor = nil
		}
	}
}

// checkMutable refuses a write below the first of the parts that is not ACTIVE.
func checkMutable(parts ...part) error {
	for _, p := range parts {
		if state := p.provisioned(); state.ProvisioningStatus != statusActive {
			return &refusal{
				status:    http.StatusConflict,
				kind:      refusedBusy,
				message:   title(p) + " " + state.ID + " is immutable and cannot be updated.",
				subjectID: state.ID,
			}
		}
	}
	return nil
}

func asParts[P part](items []P) []part { return each(items, func(p P) part { return p }) }
