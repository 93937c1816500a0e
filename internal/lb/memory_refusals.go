package lb

import (
	"errors"
	"slices"
	"sync"
	"time"

	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// refusedCreate is one request for a load balancer with its children that Octavia has refused. Such a request may leave
// a port behind, which refused.go removes.
type refusedCreate struct {
	uid       string
	subnetID  string
	networkID string
	// from and until are the first and last second in which its port may have been made, by the cloud's clock.
	from, until int64
	answered    time.Time
	// taggedPortID is set for a request of an earlier controller, which is known only from the tag on that port.
	taggedPortID string
	// done is set once its port is dealt with.
	done bool
}

// newRefusedCreate describes a refusal that has just arrived.
func newRefusedCreate(uid string, request openstack.NewLoadBalancer, sent time.Time, refusal error) refusedCreate {
	const clockSkew = 500 * time.Millisecond
	answered := time.Now()
	r := refusedCreate{
		uid:       uid,
		subnetID:  request.SubnetID,
		networkID: request.NetworkID,
		from:      sent.Add(-clockSkew).Unix(),
		until:     answered.Add(clockSkew).Unix(),
		answered:  answered,
	}

	failure, ok := errors.AsType[*openstack.Error](refusal)
	clocksDiffer := ok && !failure.Date.IsZero() && !r.covers(failure.Date)
	if clocksDiffer {
		// Some servers give the second in which the request arrived as their Date, and others that of the answer.
		took := answered.Sub(sent)
		r.from = failure.Date.Add(-took).Unix()
		r.until = failure.Date.Add(time.Second + took).Unix()
	}
	return r
}

func (r refusedCreate) covers(t time.Time) bool { return r.from <= t.Unix() && t.Unix() <= r.until }

// mayHaveMade reports whether a port was made where the request asked for one, while the request was under way.
func (r refusedCreate) mayHaveMade(port openstack.Port) bool {
	if !r.covers(port.CreatedAt.Time) {
		return false
	}
	if r.subnetID == "" {
		return port.NetworkID == r.networkID
	}
	return slices.ContainsFunc(port.FixedIPs, func(ip openstack.FixedIP) bool { return ip.SubnetID == r.subnetID })
}

// refusedCreates holds the recent ones, and all that are not done. Its zero value is empty.
type refusedCreates struct {
	mu   sync.Mutex
	list []refusedCreate
}

func (r *refusedCreates) add(refused refusedCreate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.list = slices.DeleteFunc(r.list, func(old refusedCreate) bool {
		return old.done && time.Since(old.answered) > time.Hour
	})
	r.list = append(r.list, refused)
}

func (r *refusedCreates) where(match func(refusedCreate) bool) []refusedCreate {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.list), func(refused refusedCreate) bool { return !match(refused) })
}

func (r *refusedCreates) finish(refused refusedCreate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.Index(r.list, refused); i >= 0 {
		r.list[i].done = true
	}
}

// pending returns those of an owner that are not done.
func (r *refusedCreates) pending(uid string) []refusedCreate {
	return r.where(func(refused refusedCreate) bool { return refused.uid == uid && !refused.done })
}

// accountFor reports whether there are as many requests that may have made the ports as there are ports.
func (r *refusedCreates) accountFor(ports []openstack.Port) bool {
	requests := r.where(func(refused refusedCreate) bool { return slices.ContainsFunc(ports, refused.mayHaveMade) })
	return len(ports) <= len(requests)
}

// recallRefusal takes up an owner's refused request that an earlier controller has recorded in a tag on its port.
func (m *memory) recallRefusal(uid string, port openstack.Port) {
	coversPort := func(r refusedCreate) bool {
		if r.taggedPortID != "" {
			return r.taggedPortID == port.ID
		}
		return r.mayHaveMade(port)
	}

	for _, tag := range port.Tags {
		from, until, ok := owner.ParseRefusalTag(uid, tag)
		if !ok || len(m.refusals.where(coversPort)) > 0 {
			continue
		}
		m.refusals.add(refusedCreate{
			uid:          uid,
			networkID:    port.NetworkID,
			from:         from,
			until:        until,
			answered:     m.started,
			taggedPortID: port.ID,
		})
	}
}
