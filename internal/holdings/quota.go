package holdings

import (
	"context"
	"errors"
	"slices"

	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

// quota is one of the project's quotas, by the name that the report gives it.
type quota string

const (
	quotaServers       quota = "servers"
	quotaCores         quota = "cores"
	quotaMemory        quota = "memory in MiB"
	quotaLoadBalancers quota = "load balancers"
	quotaListeners     quota = "listeners"
	quotaPools         quota = "pools"
	quotaFloatingIPs   quota = "floating IPs"
	quotaPorts         quota = "ports"
	quotaGroups        quota = "security groups"
	quotaRules         quota = "security group rules"
	quotaVolumes       quota = "volumes"
	quotaSnapshots     quota = "snapshots"
	quotaVolumeGiB     quota = "GiB of volumes and snapshots"
	quotaBackups       quota = "backups"
	quotaBackupGiB     quota = "GiB of backups"
)

// amounts is what a resource takes of each quota.
type amounts map[quota]int64

// unknownAmount stands in amounts for one that is not known.
const unknownAmount = -1

// quotaRow ties a quota to its service's name for it, and to the kinds of resources that take of it.
type quotaRow struct {
	quota   quota
	service openstack.Service
	key     string
	kinds   []orphan.Kind
}

func quotaRows() []quotaRow {
	row := func(name quota, service openstack.Service, key string, kinds ...orphan.Kind) quotaRow {
		return quotaRow{quota: name, service: service, key: key, kinds: kinds}
	}
	return []quotaRow{
		row(quotaServers, openstack.Nova, "instances", orphan.Server),
		row(quotaCores, openstack.Nova, "cores", orphan.Server),
		row(quotaMemory, openstack.Nova, "ram", orphan.Server),
		row(quotaLoadBalancers, openstack.Octavia, "load_balancer", orphan.LoadBalancer),
		row(quotaListeners, openstack.Octavia, "listener", orphan.LoadBalancer),
		row(quotaPools, openstack.Octavia, "pool", orphan.LoadBalancer),
		row(quotaFloatingIPs, openstack.Neutron, "floatingip", orphan.FloatingIP),
		row(quotaPorts, openstack.Neutron, "port", orphan.Port),
		row(quotaGroups, openstack.Neutron, "security_group", orphan.SecurityGroup),
		row(quotaRules, openstack.Neutron, "security_group_rule", orphan.SecurityGroup),
		row(quotaVolumes, openstack.Cinder, "volumes", orphan.Volume),
		row(quotaSnapshots, openstack.Cinder, "snapshots", orphan.Snapshot),
		row(quotaVolumeGiB, openstack.Cinder, "gigabytes", orphan.Volume, orphan.Snapshot),
		row(quotaBackups, openstack.Cinder, "backups", orphan.Backup),
		row(quotaBackupGiB, openstack.Cinder, "backup_gigabytes", orphan.Backup),
	}
}

// quotas is what the services say of the project. A service that could not be asked has no usage.
type quotas struct {
	usage    map[openstack.Service]map[string]openstack.Usage
	warnings []string
}

func (h *Holdings) readQuotas(ctx context.Context) quotas {
	q := quotas{usage: map[openstack.Service]map[string]openstack.Usage{}}
	read := func(service openstack.Service, ask func(context.Context) (map[string]openstack.Usage, error)) {
		usage, err := ask(ctx)
		switch {
		case err == nil:
			q.usage[service] = usage
		case !errors.Is(err, openstack.ErrNoService):
			q.warnings = append(q.warnings, "a quota is unknown: "+err.Error())
		}
	}

	cloud := h.options.Cloud
	read(openstack.Nova, cloud.ComputeUsage)
	read(openstack.Octavia, h.loadBalancerUsage)
	read(openstack.Neutron, func(ctx context.Context) (map[string]openstack.Usage, error) {
		return cloud.NetworkUsage(ctx)
	})
	read(openstack.Cinder, h.volumeUsage)
	return q
}

// loadBalancerUsage adds the quotas without a limit, which LoadBalancerUsage leaves out.
func (h *Holdings) loadBalancerUsage(ctx context.Context) (map[string]openstack.Usage, error) {
	usage, err := h.options.Cloud.LoadBalancerUsage(ctx)
	if err != nil {
		return nil, err
	}
	all, err := h.options.Cloud.LoadBalancers(ctx)
	if err != nil {
		return nil, err
	}

	for key, used := range openstack.CountLoadBalancers(all) {
		if _, limited := usage[key]; !limited {
			usage[key] = openstack.Usage{Limit: -1, Used: used}
		}
	}
	return usage, nil
}

func (h *Holdings) volumeUsage(ctx context.Context) (map[string]openstack.Usage, error) {
	all, err := h.options.Cloud.VolumeQuotas(ctx)
	usage := map[string]openstack.Usage{}
	for key, q := range all {
		usage[key] = openstack.Usage{Limit: q.Limit, Used: q.InUse, Reserved: q.Reserved}
	}
	return usage, err
}

// addTotals must follow the resources, the orphans and the gaps.
func (r *Report) addTotals(q quotas) {
	r.Warnings = append(r.Warnings, q.warnings...)
	var inUse, orphaned []amounts
	for _, resource := range r.Resources {
		inUse = append(inUse, resource.takes)
	}
	for _, o := range r.Orphans {
		orphaned = append(orphaned, o.takes)
	}

	for _, row := range quotaRows() {
		total := Total{Quota: string(row.quota)}
		if !slices.ContainsFunc(row.kinds, r.lacks) {
			total.InUse, total.Orphaned = sum(inUse, row.quota), sum(orphaned, row.quota)
		}
		if usage, known := q.usage[row.service][row.key]; known {
			total.Project, total.Limit = new(usage.Used+usage.Reserved), new(max(usage.Limit, -1))
		}
		r.Totals = append(r.Totals, total)
	}
}

// sum returns nil if any of the amounts is unknown.
func sum(all []amounts, of quota) *int64 {
	var total int64
	for _, takes := range all {
		if takes[of] == unknownAmount {
			return nil
		}
		total += takes[of]
	}
	return &total
}
