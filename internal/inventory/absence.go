package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// recheckPause is the pause before a service that has answered "not found" is asked again.
const recheckPause = time.Second

// ErrUnconfirmed marks a cross-check that failed, after the resource's own service had answered "not found".
var ErrUnconfirmed = errors.New("ask Neutron to confirm")

func unconfirmed(err error) error { return fmt.Errorf("%w: %w", ErrUnconfirmed, err) }

// Verdict is the answer to "is it gone?". With neither field set, the resource exists.
type Verdict struct {
	// Gone is set only on proof. Nothing may be forgotten, replaced or released without it.
	Gone bool
	// Doubt is set if the resource's own service does not find it, and says what suggests that it exists all the same.
	Doubt string
}

// Lookup asks a service for one resource by its ID. found is false only on that service's own "not found".
type Lookup func(context.Context) (found bool, err error)

// CrossCheck asks a second service for something that exists only while the resource does, such as a server's port.
// It describes what it finds, or returns "".
type CrossCheck func(context.Context) (trace string, err error)

// Absence is the one proof that a resource is gone. A list may omit what exists, and a service may even deny it with a
// "not found", as Nova does when it loses a cell. So the resource is asked for by its ID, and a denial counts only if
// crossCheck finds no trace of it. If crossCheck is nil, the denial must be repeated after a pause.
//
// A resource that is younger than MaxLag may be unknown to every service; see Recent.
func Absence(ctx context.Context, lookup Lookup, crossCheck CrossCheck) (Verdict, error) {
	if crossCheck == nil {
		found, err := twice(lookup)(ctx)
		return Verdict{Gone: !found && err == nil}, err
	}

	found, err := lookup(ctx)
	if found || err != nil {
		return Verdict{}, err
	}
	trace, err := crossCheck(ctx)
	if err != nil {
		return Verdict{}, err
	}
	return Verdict{Gone: trace == "", Doubt: trace}, nil
}

// twice returns a Lookup that believes a denial only when it is repeated.
func twice(lookup Lookup) Lookup {
	return func(ctx context.Context) (bool, error) {
		found, err := lookup(ctx)
		if found || err != nil {
			return found, err
		}
		if err := sleep.For(ctx, recheckPause); err != nil {
			return false, err
		}
		return lookup(ctx)
	}
}

// ByID returns the Lookup of one item of a collection.
func ByID(cloud *openstack.Client, kind openstack.Collection, id string) Lookup {
	return func(ctx context.Context) (bool, error) { return cloud.Exists(ctx, kind, id) }
}

// ServerAbsence proves that a server is gone: Nova denies it, and Neutron has no port bound to it. The ports that the
// caller knows are read by their IDs, since a list that is wrongly empty would agree with Nova.
func ServerAbsence(
	ctx context.Context, cloud *openstack.Client, serverID string, knownPortIDs ...string,
) (Verdict, error) {
	bound := func(port openstack.Port) bool { return port.DeviceID == serverID }
	crossCheck := portCrossCheck(cloud, serverID, knownPortIDs, bound)
	return Absence(ctx, twice(ByID(cloud, openstack.AllServers(), serverID)), crossCheck)
}

// NodeServerAbsence is ServerAbsence for a server whose ports the caller does not know, in the project of a running
// cluster. Such a project has ports, so a Neutron that lists none confirms nothing.
func NodeServerAbsence(ctx context.Context, cloud *openstack.Client, serverID string) (Verdict, error) {
	verdict, err := ServerAbsence(ctx, cloud, serverID)
	if !verdict.Gone {
		return verdict, err
	}
	listsPorts, err := cloud.ListsAnyPort(ctx)
	if err != nil {
		return Verdict{}, unconfirmed(err)
	}
	if !listsPorts {
		return Verdict{Doubt: "Neutron lists no port at all, and so confirms nothing"}, nil
	}
	return verdict, nil
}

// LoadBalancerAbsence proves that a load balancer is gone: its service denies it, and Neutron lacks the VIP port that
// was made for it. vipPortID may be empty. A port that a user supplied outlives the load balancer, and is no evidence.
func LoadBalancerAbsence(
	ctx context.Context, cloud *openstack.Client, api openstack.LBaaS, id, vipPortID string,
) (Verdict, error) {
	lookup := func(ctx context.Context) (bool, error) {
		loadBalancer, err := api.LoadBalancer(ctx, id)
		return loadBalancer != nil, err
	}
	// Every provider ends the name of its own port with the load balancer's ID.
	madeForIt := func(port openstack.Port) bool { return strings.HasSuffix(port.Name, id) }
	crossCheck := portCrossCheck(cloud, "lb-"+id, []string{vipPortID}, madeForIt)
	return Absence(ctx, twice(lookup), crossCheck)
}

// portCrossCheck looks for a port that matches, among the known ones and then among those of a device.
func portCrossCheck(
	cloud *openstack.Client, deviceID string, knownPortIDs []string, matches func(openstack.Port) bool,
) CrossCheck {
	const found = "Neutron still has its port "
	return func(ctx context.Context) (string, error) {
		id, err := firstMatchingPort(ctx, cloud, knownPortIDs, matches)
		if err != nil {
			return "", unconfirmed(err)
		}
		if id != "" {
			return found + id, nil
		}

		ports, err := cloud.PortsOfDevices(ctx, deviceID)
		if errors.Is(err, openstack.ErrNoService) {
			return "the cloud has no network service to confirm it", nil
		}
		if err != nil {
			return "", unconfirmed(err)
		}
		if i := slices.IndexFunc(ports, matches); i >= 0 {
			return found + ports[i].ID, nil
		}
		return "", nil
	}
}

// firstMatchingPort reads ports one by one, and returns the ID of the first that exists and matches, or "".
func firstMatchingPort(
	ctx context.Context, cloud *openstack.Client, ids []string, matches func(openstack.Port) bool,
) (string, error) {
	for _, id := range ids {
		if id == "" {
			continue
		}
		port, err := cloud.Port(ctx, id)
		switch {
		case openstack.Is(err, openstack.NotFound):
		case err != nil:
			return "", err
		case matches(port):
			return port.ID, nil
		}
	}
	return "", nil
}

// AwaitVerdict repeats a proof of absence while it ends in doubt, for up to MaxLag. A service whose reads are behind
// still shows the traces of what was deleted a moment ago.
func AwaitVerdict(ctx context.Context, prove func(context.Context) (Verdict, error)) (Verdict, error) {
	var verdict Verdict
	_, err := pollWithinLag(ctx, func(ctx context.Context) (bool, error) {
		var err error
		verdict, err = prove(ctx)
		return verdict.Doubt == "", err
	})
	return verdict, err
}
