// Package lb makes Octavia's load balancers, with their floating IPs and security groups, match their models.
// It knows no Kubernetes types: lb/service, lb/gateway and lb/ingress build the models, and lb/owner says whose a
// resource is.
//
// A pass (ensure.go, delete.go) repeats three steps until nothing is left to do:
//
//  1. Observe. observe*.go read the cloud into a snapshot. read*.go hold the reads that do not trust a single list.
//  2. Plan. planner.go and plan_*.go compare the snapshot with the model, and list operations. They have no client.
//  3. Apply. executor.go runs the operations, whose types are in op_*.go.
//
// The package keeps nothing that it needs after a crash: each resource is marked in the request that creates it.
//
// A Node is "leaving" while it still exists, but is about to be deleted or is excluded from load balancers.
// plan_nodes.go then no longer chooses it, and plan_member.go drains its members before it removes them. They go at
// once if the Node is deleted or shut off, or with the ovn provider, which cannot drain. plan_group.go then takes the
// security group off the ports of a Node that still exists.
//
// owner/release.go decides when an address is released.
package lb

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/keylock"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// Options configure a Manager. Network, Directory, PodRanges and Log may be left out.
type Options struct {
	Cloud *openstack.Client
	// Network shares its reads with the rest of the program.
	Network *inventory.Network
	Config  *config.Config
	Cluster owner.Cluster
	// PodRanges are those of --cluster-cidr.
	PodRanges []netip.Prefix
	// DrainTime is how long a leaving Node stays a member without getting new connections.
	DrainTime time.Duration
	Directory model.Directory
	Log       *slog.Logger
}

// Manager serves the owners of one cluster, of all kinds. Passes for different owners may run at once.
// A cloud should have only one, since it holds the locks on shared load balancers and the limit on creates.
type Manager struct {
	cluster   owner.Cluster
	directory model.Directory
	log       *slog.Logger

	clients      clients
	memory       *memory
	reader       *reader
	observer     *observer
	waiter       waiter
	refusedPorts *refusedPorts

	// locks has the owners that share a load balancer take turns, since each write replaces all of its tags.
	locks keylock.Set
}

// clients are the ways to the cloud. The inventories share their reads among all passes.
type clients struct {
	api           *openstack.Client
	loadBalancers *inventory.LoadBalancers
	network       *inventory.Network
	portGroups    *inventory.PortGroups
}

// NewManager returns a Manager whose shared reads run under ctx.
func NewManager(ctx context.Context, options Options) *Manager {
	if options.Network == nil {
		options.Network = inventory.NewNetwork(ctx, options.Cloud)
	}
	if options.Directory == nil {
		options.Directory = model.EmptyDirectory{}
	}
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}

	m := &Manager{
		cluster:   options.Cluster,
		directory: options.Directory,
		log:       options.Log,
		memory:    newMemory(),
		clients: clients{
			api:           options.Cloud,
			loadBalancers: inventory.NewLoadBalancers(ctx, options.Cloud),
			network:       options.Network,
			portGroups:    inventory.NewPortGroups(ctx, options.Cloud),
		},
	}
	m.waiter = waiter{loadBalancers: m.clients.loadBalancers}
	m.reader = &reader{
		clients:       m.clients,
		memory:        m.memory,
		managesGroups: options.Config.LoadBalancer.ManageSecurityGroups,
	}
	m.refusedPorts = &refusedPorts{clients: m.clients, memory: m.memory, reader: m.reader, log: m.log}
	m.observer = &observer{
		clients:   m.clients,
		memory:    m.memory,
		reader:    m.reader,
		config:    options.Config,
		directory: options.Directory,
		podRanges: options.PodRanges,
		drainTime: options.DrainTime,
	}
	return m
}

// subject is the owner that a pass works for.
type subject struct {
	want     *model.LoadBalancer
	identity *owner.Identity

	// These two tell a removal what the load balancer was like before it was deleted. predecessorName is set if another
	// controller had built it, and has left a security group and secrets under that name.
	predecessorName string
	hadCertificates bool
}

func (s subject) uid() string { return s.want.Owner.UID }

func (m *Manager) subjectOf(want *model.LoadBalancer) (subject, error) {
	if err := want.Validate(); err != nil {
		return subject{}, fmt.Errorf("the load balancer of %s cannot be planned, by a fault in cleat: %w", want.Owner, err)
	}
	return subject{want: want, identity: m.cluster.Identify(want)}, nil
}

// subjectToRemove is subjectOf for a removal, which no mistake in the listeners or pools may hold up.
func (m *Manager) subjectToRemove(want *model.LoadBalancer) (subject, error) {
	if err := want.Validate(); err == nil {
		return m.subjectOf(want)
	}
	bare := *want
	bare.Listeners, bare.Pools, bare.Predecessor = nil, nil, nil
	return m.subjectOf(&bare)
}

// newExecutor returns an executor for one plan. loadBalancer is the zero value if the owner has none.
func (m *Manager) newExecutor(s subject, loadBalancer openstack.LoadBalancer) *executor {
	return &executor{
		clients:      m.clients,
		memory:       m.memory,
		reader:       m.reader,
		waiter:       m.waiter,
		log:          m.log,
		owner:        s.want.Owner,
		loadBalancer: loadBalancer,
		createdIDs:   map[*Operation]string{},
		policyOrders: map[model.Port][]string{},
		floatingIPs:  map[string]openstack.FloatingIP{},
	}
}

// applyOnce applies a plan after which no further round follows, and adds its outcome to a result.
func (m *Manager) applyOnce(
	ctx context.Context, s subject, b openstack.LoadBalancer, plan *Plan, result *Result,
) error {
	x := m.newExecutor(s, b)
	err := x.apply(ctx, plan)

	result.addNotices(plan.Notices)
	result.addNotices(x.notices)
	if len(plan.Operations) > 0 {
		result.Changed = true
	}
	return err
}
