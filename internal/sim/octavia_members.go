package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
)

// Member is one back end of a pool.
type Member struct {
	Provisioned
	Address        string `json:"address" sim:"post,need"`
	ProtocolPort   int    `json:"protocol_port" sim:"post,need,min=1,max=65535"`
	SubnetID       string `json:"subnet_id" sim:"post,null,uuid"`
	Weight         int    `json:"weight" sim:"post,put,min=0,max=256"`
	Backup         bool   `json:"backup" sim:"post,put,since=1"`
	MonitorAddress string `json:"monitor_address" sim:"post,put,null"`
	MonitorPort    int    `json:"monitor_port" sim:"post,put,null,min=1,max=65535"`
	// LostProbe is set once the ovn provider has dropped its probe entry. The API shows nothing of that.
	LostProbe bool

	pool *Pool
}

func (c *Cloud) members() octaviaCollection[Member, *Member] {
	return octaviaCollection[Member, *Member]{
		cloud: c, name: "member", path: "/pools/{pool}/members",
		of: func(r *call, lb *LoadBalancer) []*Member {
			if pool := lb.Pool(r.PathValue("pool")); pool != nil {
				return pool.Members
			}
			return nil
		},
		parent: func(r *call) error {
			_, err := c.pools().find(r, r.PathValue("pool"))
			return err
		},
		create: c.createMember, update: c.updateMember,
		remove: func(_ *call, m *Member) error { return c.changePoolChild(m.pool, m, pendingDelete) },
	}
}

// newMember builds a member from a request. The member is never nil, so that callers can combine further checks
// of it with the error.
func (c *Cloud) newMember(r *call, pool *Pool, attrs attributes) (*Member, error) {
	member := &Member{Weight: 1, pool: pool}
	if err := c.fillPart(member, pool.ProjectID, attrs); err != nil {
		return member, err
	}
	if pool.Monitor == nil {
		member.OperatingStatus = statusNoMonitor
	}
	if _, err := parseAddress("address", member.Address); err != nil {
		return member, err
	}
	if _, err := c.subnets().find(r, member.SubnetID); err != nil && member.SubnetID != "" {
		return member, missingSubresource("Subnet", member.SubnetID)
	}
	return member, cmp.Or(member.checkMonitorAddress(), member.checkProvider())
}

func (m *Member) checkMonitorAddress() error {
	if m.MonitorAddress == "" {
		return nil
	}
	_, err := parseAddress("monitor_address", m.MonitorAddress)
	return err
}

// sameEndpointIn returns the one among others with the same address and port, or nil.
func (m *Member) sameEndpointIn(others []*Member) *Member {
	return first(others, func(other *Member) bool {
		return other.Address == m.Address && other.ProtocolPort == m.ProtocolPort
	})
}

func (m *Member) checkUnique(others []*Member) error {
	if m.sameEndpointIn(others) != nil {
		return refuse(http.StatusConflict,
			"Another member on this pool is already using ip %s on protocol_port %d", m.Address, m.ProtocolPort)
	}
	return nil
}

func (c *Cloud) createMember(r *call, attrs attributes) (*Member, error) {
	pool, err := c.pools().find(r, r.PathValue("pool"))
	if err != nil {
		return nil, err
	}

	member, err := c.newMember(r, pool, attrs)
	err = cmp.Or(
		err,
		c.checkOctaviaQuota(pool.ProjectID, []part{member}),
		checkMutable(pool, pool.lb),
		member.checkUnique(pool.Members),
	)
	if err != nil {
		return nil, err
	}
	pool.Members = append(pool.Members, member)
	return member, c.changePoolChild(pool, member, pendingCreate)
}

func (c *Cloud) updateMember(_ *call, member, changed *Member, attrs attributes) error {
	if attrs.has("weight") && !attrs.given("weight") {
		changed.Weight = 1
	}
	err := cmp.Or(changed.checkMonitorAddress(), checkMutable(member.pool, member.pool.lb), changed.checkProvider())
	if err != nil {
		return err
	}
	*member = *changed
	return c.changePoolChild(member.pool, member, pendingUpdate)
}

// replaceMembers serves the batch update, which knows members by address and port.
func (c *Cloud) replaceMembers(r *call) (reply, error) {
	pool, err := c.pools().find(r, r.PathValue("pool"))
	if err != nil {
		return reply{}, err
	}

	batch, ok := unwrap[[]attributes](r, "members")
	if !ok {
		return reply{}, rejectOctavia(badAttribute{kind: attributeMissing, name: "members"})
	}

	wanted, err := c.readBatch(r, pool, batch)
	if err != nil {
		return reply{}, err
	}

	added := where(wanted, func(m *Member) bool { return m.sameEndpointIn(pool.Members) == nil })
	gone := where(pool.Members, func(m *Member) bool { return m.sameEndpointIn(wanted) == nil })
	if additive, _ := strconv.ParseBool(r.URL.Query().Get("additive_only")); additive {
		gone = nil
	}
	if err := c.checkOctaviaQuota(pool.ProjectID, asParts(added), asParts(gone)...); err != nil {
		return reply{}, err
	}

	updated := c.overwriteMembers(pool, wanted, batch)
	subjects := slices.Concat(added, gone, updated)
	for _, member := range gone {
		c.setPartStatus(member, pendingDelete)
	}

	pool.Members = append(pool.Members, added...)
	if len(subjects) > 0 {
		c.change(pool.lb, pool.locked(), asParts(subjects)...)
	}
	return reply{status: http.StatusAccepted}, nil
}

func (c *Cloud) readBatch(r *call, pool *Pool, batch []attributes) ([]*Member, error) {
	if r.URL.Query().Has("additive_only") && c.octaviaMinor() < sinceAdditiveOnly {
		return nil, refuse(http.StatusBadRequest, `Unknown argument: "additive_only"`)
	}
	var wanted []*Member
	for _, attrs := range batch {
		member, err := c.newMember(r, pool, attrs)
		if err = cmp.Or(err, member.checkUnique(wanted)); err != nil {
			return nil, err
		}
		wanted = append(wanted, member)
	}

	if err := checkMutable(pool, pool.lb); err != nil {
		return nil, err
	}
	if c.opts.SerialProvider {
		return nil, notImplemented(pool.lb, "This provider does not support batch updating members.")
	}
	return wanted, nil
}

// overwriteMembers updates and returns the members that a batch names again. An attribute that is
// left out goes back to its default; the name, subnet and tags have none, and stay.
func (c *Cloud) overwriteMembers(pool *Pool, wanted []*Member, batch []attributes) []*Member {
	var updated []*Member
	for i, sent := range wanted {
		old := sent.sameEndpointIn(pool.Members)
		if old == nil {
			continue
		}
		old.Weight, old.Backup, old.AdminStateUp = sent.Weight, sent.Backup, sent.AdminStateUp
		old.MonitorAddress, old.MonitorPort = sent.MonitorAddress, sent.MonitorPort
		old.SubnetID = cmp.Or(sent.SubnetID, old.SubnetID)
		if batch[i].has("name") {
			old.Name = sent.Name
		}
		if batch[i].has("tags") {
			old.Tags = sent.Tags
		}
		c.setPartStatus(old, pendingUpdate)
		updated = append(updated, old)
	}
	return updated
}
