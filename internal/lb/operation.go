package lb

import (
	"context"
	"reflect"

	"cleat/internal/lb/model"
)

// Operation is one write to the cloud. It is data: only an executor can carry it out.
type Operation struct {
	action action
	// Needs are the operations of the same plan that must have succeeded before this one starts.
	Needs []*Operation

	// sequence is how a planner says what the operation needs. Plan.link turns it into Needs.
	sequence sequence
	// closes marks an operation that keeps clients out. It needs no prerequisite, and is tried after any failure that
	// leaves the load balancer writable.
	closes bool
	// urgency orders the operations of different ports. Those with the same urgency keep their order.
	urgency urgency
}

// action is what an Operation does. Each kind of write is a type in op_*.go, whose fields hold all that the
// write needs.
type action interface {
	// target says which resource the action changes, and in what respect. It is the same when a later round plans the
	// same change again, even if IDs have become known meanwhile.
	target() string
	summary() Summary
	apply(ctx context.Context, x *executor) error
}

// operationKey identifies an operation across rounds.
type operationKey struct {
	action reflect.Type
	target string
}

func (o *Operation) key() operationKey {
	return operationKey{action: reflect.TypeOf(o.action), target: o.action.target()}
}

// Summary describes the operation to people.
func (o *Operation) Summary() Summary { return o.action.summary() }

func (o *Operation) String() string {
	s := o.Summary()
	text := s.Verb + " " + s.Kind + " " + s.Name
	if s.Detail != "" {
		text += " (" + s.Detail + ")"
	}
	return text
}

// dropsMembers reports whether the operation removes members for good, alone or with their pool.
func (o *Operation) dropsMembers() bool {
	switch a := o.action.(type) {
	case deletePool:
		return true
	case replaceMembers:
		return len(a.removedIDs) > 0
	case deleteMember:
		return !a.comesBack
	default:
		return false
	}
}

// Summary is an Operation as plans, logs and errors show it.
type Summary struct {
	Verb   string
	Kind   string
	Name   string
	Detail string
}

// The verbs and kinds of summaries.
const (
	verbCreate = "create"
	verbUpdate = "update"
	verbDelete = "delete"

	kindLoadBalancer = "load balancer"
	kindListener     = "listener"
	kindPool         = "pool"
	kindMember       = "member"
	kindMonitor      = "health monitor"
	kindPolicy       = "policy"
	kindPolicyRule   = "policy rule"
	kindCertificate  = "certificate"
	kindFloatingIP   = "floating IP"
	kindGroup        = "security group"
	kindRule         = "security group rule"
	kindPort         = "port"
)

// ref names a resource that exists already, or that an earlier operation of the plan creates.
type ref struct {
	id        string
	createdBy *Operation
}

func existing(id string) ref { return ref{id: id} }

func createdBy(op *Operation) ref { return ref{createdBy: op} }

// needCreators keeps an operation from running unless the plan has succeeded in creating some resources.
func (o *Operation) needCreators(resources ...ref) {
	for _, resource := range resources {
		if resource.createdBy != nil {
			o.Needs = append(o.Needs, resource.createdBy)
		}
	}
}

// sequence groups the operations of which each needs the one before it. Different sequences are independent, so that
// a write which the cloud refuses for one port does not hold up the others.
type sequence string

const (
	// prerequisite is the sequence of the operations that all later ones need, except those that close something.
	prerequisite sequence = "prerequisite"
	// addressSequence is that of the floating IP. Its failures are Neutron's, and so stop no write to Octavia.
	addressSequence     sequence = "address"
	groupSequence       sequence = "security group"
	narrowRulesSequence sequence = "narrower rules"
	unusedRulesSequence sequence = "unused rules"
)

// sequenceOfPort is the sequence that builds or replaces a listener, with its dedicated pool and that pool's members.
func sequenceOfPort(port model.Port) sequence { return sequenceOf(port.String()) }

// sequenceOf is the sequence of the changes to one resource, which depend on no others.
func sequenceOf(resource string) sequence { return sequence("of " + resource) }

type urgency int

const (
	// urgent is the removal of a monitor, which may be probing a port that has just closed. So is a listener's
	// certificate: if its secret was deleted, Octavia closes that listener at the next write of any other kind.
	urgent urgency = iota - 1
	usual
	// deferrable is a new monitor for a pool that serves. The members of all ports matter more.
	deferrable
)
