package sim

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// This file holds the quirks of the ovn provider, as of its release 8.0.0.

const (
	ovnVIPPrefix   = "ovn-lb-vip-"
	ovnProbePrefix = "ovn-lb-hm-"
	ovnProbeOwner  = "ovn-lb-hm:distributed"
)

// ovnTask is the work on one part. The provider splits a write into tasks, and reports on each as if it were the last.
type ovnTask struct {
	part part
	// status is the PENDING status that says what to do with the part.
	status string
}

// startOVN runs the tasks one after the other. The first is done after takes, and each further one after the
// duration of a change.
func (c *Cloud) startOVN(lb *LoadBalancer, tasks []ovnTask, takes time.Duration) {
	if len(tasks) == 0 {
		return
	}
	c.after(takes, func() {
		if c.octavia.loadBalancers.get(lb.ID) != lb {
			return
		}
		c.runOVNTask(lb, tasks[0])
		c.startOVN(lb, tasks[1:], c.opts.Durations.LoadBalancerChange)
	})
}

// ovnTasks puts the subjects of a write in the provider's order.
func ovnTasks(subjects []part) []ovnTask {
	var tasks, memberDeletes []ovnTask
	for _, p := range subjects {
		task := ovnTask{part: p, status: p.provisioned().ProvisioningStatus}
		switch subject := p.(type) {
		case *Pool:
			tasks = append(tasks, subject.ovnTasks(task.status)...)
		case *Monitor:
			if !slices.Contains(subjects, part(subject.pool)) {
				tasks = append(tasks, task)
			}
		case *Member:
			if task.status == pendingDelete {
				memberDeletes = append(memberDeletes, task)
			} else {
				tasks = append(tasks, task)
			}
		default:
			tasks = append(tasks, task)
		}
	}
	return append(tasks, memberDeletes...)
}

// ovnTasks creates a pool before its monitor, and deletes it after its monitor and members.
func (p *Pool) ovnTasks(status string) []ovnTask {
	var monitor []ovnTask
	if p.Monitor != nil {
		monitor = []ovnTask{{part: p.Monitor, status: status}}
	}

	own := []ovnTask{{part: p, status: status}}
	switch status {
	case pendingCreate:
		return append(own, monitor...)
	case pendingDelete:
		members := each(p.Members, func(m *Member) ovnTask { return ovnTask{part: m, status: status} })
		return slices.Concat(monitor, members, own)
	default:
		return own
	}
}

func (c *Cloud) runOVNTask(lb *LoadBalancer, task ovnTask) {
	reported := task.alsoReported()
	if task.part != part(lb) {
		reported = append(reported, lb)
	}
	state := task.part.provisioned()
	pool, isPool := task.part.(*Pool)

	switch {
	case state.statusForced:
	case task.status == pendingDelete:
		c.removePart(lb, task.part)
	case isPool && task.status == pendingUpdate && pool.lastPut.persistence && !pool.lastPut.adminState:
		c.setPartStatus(pool, statusError)
	default:
		c.setPartStatus(task.part, statusActive)
	}
	c.updateHealth(task.part, task.status)

	for _, p := range reported {
		if !p.provisioned().statusForced {
			c.setPartStatus(p, statusActive)
		}
	}
}

// alsoReported returns the children that the report on a task calls ACTIVE, whatever else is being done to them.
func (t ovnTask) alsoReported() []part {
	switch subject := t.part.(type) {
	case *Pool:
		if t.status == pendingUpdate && !subject.lastPut.persistence && !subject.lastPut.adminState {
			return nil // the listeners stay pending
		}
		return asParts(subject.listeners())
	case *Monitor:
		if t.status == pendingUpdate {
			return []part{subject.pool} // the listeners stay pending
		}
		return subject.pool.locked()
	case *Member:
		var parts []part
		for _, pool := range subject.pool.siblings() {
			parts = append(parts, pool.locked()...)
			if t.status == pendingCreate {
				parts = append(parts, asParts(pool.Members)...)
			}
		}
		return where(parts, func(p part) bool { return p.provisioned().ProvisioningStatus != pendingCreate })
	}
	return nil
}

// siblings returns the pools of one protocol, this one included. They share a load balancer in OVN.
func (p *Pool) siblings() []*Pool {
	return where(p.lb.Pools, func(other *Pool) bool { return other.Protocol == p.Protocol })
}

// probeOVN starts the probes of a member's address. The provider keeps one entry for each address and protocol,
// and a monitored member without that entry gets no traffic.
func (c *Cloud) probeOVN(m *Member) {
	subnet := c.neutron.subnets.get(m.subnetID())
	hasPort := subnet != nil && slices.ContainsFunc(c.neutron.ports.rows, func(port *Port) bool {
		return slices.ContainsFunc(port.FixedIPs, func(ip FixedIP) bool {
			return ip.SubnetID == subnet.ID && ip.IPAddress == m.Address
		})
	})
	if !hasPort {
		m.OperatingStatus = statusError
		return
	}

	m.OperatingStatus = statusOnline
	m.setLostProbe(false)
	name := ovnProbePrefix + subnet.ID
	if len(c.portsOf(name, ovnProbeOwner)) > 0 {
		return
	}

	port, err := c.servicePort(m.ProjectID, subnet.NetworkID, ovnProbeOwner, name, []FixedIP{{SubnetID: subnet.ID}})
	if err == nil {
		port.Name, port.Status = name, statusDown
	}
}

// setLostProbe sets LostProbe on the monitored members that share the probe entry of this member's address.
func (m *Member) setLostProbe(lost bool) {
	for _, pool := range m.pool.siblings() {
		for _, other := range pool.Members {
			if pool.Monitor != nil && other.Address == m.Address {
				other.LostProbe = lost
			}
		}
	}
}

// dropProbePorts deletes the ports from which no member is probed any more.
func (c *Cloud) dropProbePorts() {
	inUse := map[string]bool{}
	for _, lb := range c.octavia.loadBalancers.rows {
		for _, p := range lb.parts() {
			if m, ok := p.(*Member); ok && lb.Provider == providerOVN && m.pool.Monitor != nil {
				inUse[ovnProbePrefix+m.subnetID()] = true
			}
		}
	}
	unused := c.neutron.ports.where(func(p *Port) bool { return p.DeviceOwner == ovnProbeOwner && !inUse[p.DeviceID] })
	for _, port := range unused {
		c.dropPort(port)
	}
}

// allocateOVNPorts makes a port for each VIP. The provider disregards vip_port_id, so a request that names a port
// fails because that port has the address.
func (c *Cloud) allocateOVNPorts(lb *LoadBalancer, wanted []FixedIP) error {
	var ports []*Port
	for i, ip := range wanted {
		port, err := c.newVIPPort(lb, "", "", []FixedIP{ip})
		if err != nil {
			for _, made := range ports {
				c.dropPort(made)
			}
			return err
		}

		port.Name, port.AdminStateUp = ovnVIPPrefix+lb.ID, true
		if i > 0 {
			port.Name = fmt.Sprintf("%sadditional-%d-%s", ovnVIPPrefix, i, lb.ID)
		}
		ports = append(ports, port)
	}

	lb.VIPPortID, lb.VIPAddress, lb.ownsPort = ports[0].ID, ports[0].FixedIPs[0].IPAddress, true
	lb.AdditionalVIPs = each(ports[1:], func(port *Port) AdditionalVIP {
		return AdditionalVIP{SubnetID: port.FixedIPs[0].SubnetID, IPAddress: port.FixedIPs[0].IPAddress, PortID: port.ID}
	})
	return nil
}

// checkPoolAtCreation reproduces a bug of Octavia's API. It mostly answers 500 when a new listener names its pool,
// and another listener has the same port number.
func (l *Listener) checkPoolAtCreation() error {
	sharesPort := slices.ContainsFunc(l.lb.Listeners, func(other *Listener) bool {
		return other.ProtocolPort == l.ProtocolPort
	})
	if sharesPort && l.DefaultPoolID != "" {
		return refuse(http.StatusInternalServerError, "'NoneType' object has no attribute 'ip_address'")
	}
	return nil
}
