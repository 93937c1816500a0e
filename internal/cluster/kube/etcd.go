package kube

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"cleat/internal/inventory"
)

const etcdTimeout = 15 * time.Second

// Member is one member of the cluster's etcd.
type Member struct {
	ID uint64
	// Name is its Node's, and is empty until it has started.
	Name    string
	Address netip.Addr
	Learner bool
	Leader  bool
	// Fault is nil if it has just answered a read that needs a quorum.
	Fault error
}

func (m Member) String() string {
	if m.Name == "" {
		return fmt.Sprintf("%x (%s, never started)", m.ID, m.Address)
	}
	return m.Name
}

// Members is etcd's membership at one time.
type Members []Member

// tally counts the voters, and describes those that are not healthy.
func (all Members) tally() (voters int, sick []string) {
	for _, m := range all {
		if m.Learner {
			continue
		}
		if voters++; m.Fault != nil {
			sick = append(sick, fmt.Sprintf("%s (%v)", m, m.Fault))
		}
	}
	return voters, sick
}

// CheckRemoval refuses to remove a member unless a majority is healthy both before and after.
func (all Members) CheckRemoval(leaver Member) error {
	rest := slices.DeleteFunc(slices.Clone(all), func(m Member) bool { return m.ID == leaver.ID })
	for _, set := range []Members{all, rest} {
		if voters, sick := set.tally(); voters-len(sick) <= voters/2 {
			return fmt.Errorf("removing etcd member %s would lose quorum, since only %d of %d would be healthy: first repair %s",
				leaver, voters-len(sick), voters, strings.Join(sick, ", "))
		}
	}
	return nil
}

// CheckAddition refuses a new member while another is down, since it would raise the majority that is needed.
func (all Members) CheckAddition() error {
	if _, sick := all.tally(); len(sick) > 0 {
		return fmt.Errorf("a new etcd member would put quorum at risk while %s is unhealthy: repair that, or delete its server so that the next update replaces it",
			strings.Join(sick, ", "))
	}
	return nil
}

type etcdReport struct {
	members []*etcdserverpb.Member
	status  *etcdserverpb.StatusResponse
	err     error
}

// EtcdMembers asks the etcd on each control plane Node for its view. It fails only if none has a quorum.
func (c *Client) EtcdMembers(ctx context.Context) (Members, error) {
	pods, err := c.etcdNodes(ctx)
	if err != nil {
		return nil, err
	}
	reports := inventory.Each(pods, func(node string) (r etcdReport) {
		r.err = c.withEtcd(ctx, node, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
			if _, err = etcdserverpb.NewKVClient(conn).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("health")}); err != nil {
				return err
			}
			if r.status, err = etcdserverpb.NewMaintenanceClient(conn).Status(ctx, &etcdserverpb.StatusRequest{}); err != nil {
				return err
			}
			list, err := etcdserverpb.NewClusterClient(conn).MemberList(ctx, &etcdserverpb.MemberListRequest{})
			r.members = list.GetMembers()
			return err
		})
		return r
	})
	i := slices.IndexFunc(reports, func(r etcdReport) bool { return r.err == nil })
	if i < 0 {
		errs := []error{errors.New("no member of etcd answers with a quorum: look at the pods etcd-* in kube-system")}
		for _, r := range reports {
			errs = append(errs, r.err)
		}
		return nil, errors.Join(errs...)
	}
	var all Members
	for _, found := range reports[i].members {
		m := Member{ID: found.ID, Name: found.Name, Learner: found.IsLearner, Leader: found.ID == reports[i].status.Leader, Fault: errors.New("it has no pod")}
		if len(found.PeerURLs) > 0 {
			if peer, err := url.Parse(found.PeerURLs[0]); err == nil {
				m.Address, _ = netip.ParseAddr(peer.Hostname())
			}
		}
		if j := slices.Index(pods, m.Name); j >= 0 {
			m.Fault = reports[j].err
		}
		all = append(all, m)
	}
	return all, nil
}

// RemoveEtcdMember hands the leadership on if need be, and has another member remove this one.
func (c *Client) RemoveEtcdMember(ctx context.Context, all Members, leaver Member) error {
	if err := all.CheckRemoval(leaver); err != nil {
		return Permanent(err)
	}
	heir := all[slices.IndexFunc(all, func(m Member) bool { return m.ID != leaver.ID && m.Fault == nil && !m.Learner })] // the check found one
	if leaver.Leader && leaver.Fault == nil {
		err := c.withEtcd(ctx, leaver.Name, func(ctx context.Context, conn *grpc.ClientConn) error {
			_, err := etcdserverpb.NewMaintenanceClient(conn).MoveLeader(ctx, &etcdserverpb.MoveLeaderRequest{TargetID: heir.ID})
			return err
		})
		if err != nil {
			return fmt.Errorf("move etcd's leadership to %s: %w", heir, err)
		}
	}
	err := c.withEtcd(ctx, heir.Name, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := etcdserverpb.NewClusterClient(conn).MemberRemove(ctx, &etcdserverpb.MemberRemoveRequest{ID: leaver.ID})
		return err
	})
	if err != nil {
		return fmt.Errorf("remove etcd member %s: %w", leaver, err)
	}
	return nil
}
