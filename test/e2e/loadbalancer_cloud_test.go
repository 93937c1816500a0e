//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

// The types in this file serve both to read the cloud and to write to it.

// Assigned is what the cloud chooses. Comparisons with what was asked for leave it out.
type Assigned struct {
	ID        string `json:"id,omitempty"`
	Status    string `json:"provisioning_status,omitempty"`
	VIP       string `json:"vip_address,omitempty"`
	VIPPortID string `json:"vip_port_id,omitempty"`
	PoolID    string `json:"default_pool_id,omitempty"`
	MonitorID string `json:"healthmonitor_id,omitempty"`
	// Floating is the floating IP on the VIP's port.
	Floating string `json:"-"`
}

type loadBalancerTree struct {
	Assigned
	Name           string          `json:"name"`
	Description    string          `json:"description"`
	Provider       string          `json:"provider"`
	Up             bool            `json:"admin_state_up"`
	SubnetID       string          `json:"vip_subnet_id"`
	AdditionalVIPs []additionalVIP `json:"additional_vips,omitempty"`
	Tags           []string        `json:"tags"`
	Listeners      []listenerTree  `json:"listeners"`

	FloatingDescription string `json:"-"`
}

type additionalVIP struct {
	Address string `json:"ip_address"`
}

type listenerTree struct {
	Assigned
	Name            string            `json:"name"`
	Description     string            `json:"description,omitempty"`
	Protocol        string            `json:"protocol"`
	Port            int32             `json:"protocol_port"`
	Tags            []string          `json:"tags"`
	ConnectionLimit int               `json:"connection_limit"`
	ClientTimeout   int               `json:"timeout_client_data"`
	MemberTimeout   int               `json:"timeout_member_data"`
	ConnectTimeout  int               `json:"timeout_member_connect"`
	InspectTimeout  int               `json:"timeout_tcp_inspect"`
	AllowedCIDRs    []string          `json:"allowed_cidrs"`
	Headers         map[string]string `json:"insert_headers,omitempty"`
	Certificate     string            `json:"default_tls_container_ref,omitempty"`
	Pool            poolTree          `json:"default_pool"`
}

type poolTree struct {
	Assigned
	Name        string        `json:"name"`
	Protocol    string        `json:"protocol"`
	Algorithm   string        `json:"lb_algorithm"`
	Persistence persistence   `json:"session_persistence,omitzero"`
	Members     []poolMember  `json:"members"`
	Monitor     healthMonitor `json:"healthmonitor,omitzero"`
}

type persistence struct {
	Type string `json:"type"`
}

type poolMember struct {
	Assigned
	Name        string `json:"name"`
	Address     string `json:"address"`
	Port        int32  `json:"protocol_port"`
	MonitorPort int32  `json:"monitor_port,omitempty"`
	SubnetID    string `json:"subnet_id"`
	Weight      int    `json:"weight"`
}

type healthMonitor struct {
	Assigned
	Name        string `json:"name"`
	Type        string `json:"type"`
	Delay       int    `json:"delay"`
	Timeout     int    `json:"timeout"`
	Retries     int    `json:"max_retries"`
	RetriesDown int    `json:"max_retries_down"`
	Method      string `json:"http_method,omitempty"`
	Path        string `json:"url_path,omitempty"`
	Codes       string `json:"expected_codes,omitempty"`
}

type groupTree struct {
	Assigned
	Name        string      `json:"name"`
	Description string      `json:"description"`
	Rules       []groupRule `json:"security_group_rules,omitempty"`
	PortIDs     []string    `json:"-"`
}

type groupRule struct {
	Assigned
	Direction string `json:"direction"`
	EtherType string `json:"ethertype"`
	Protocol  string `json:"protocol"`
	From      string `json:"remote_ip_prefix"`
	PortMin   int32  `json:"port_range_min"`
	PortMax   int32  `json:"port_range_max"`
}

// fetch reads what the answer to a GET holds under key.
func fetch[T any](l *lab, service *gophercloud.ServiceClient, key string, path ...string) (T, error) {
	var answer gophercloud.Result
	url := service.ServiceURL(path...)
	_, answer.Err = service.Get(l.t.Context(), url, &answer.Body, nil) //nolint:bodyclose // Get closes it.
	var found T
	err := unwrap(answer, key, &found)
	return found, err
}

// post sends body under key, and returns what the answer holds there.
func post[T any](l *lab, service *gophercloud.ServiceClient, key string, body any, path ...string) (made T) {
	l.t.Helper()
	var answer gophercloud.Result
	url, wrapped := service.ServiceURL(path...), map[string]any{key: body}
	_, answer.Err = service.Post(l.t.Context(), url, wrapped, &answer.Body, nil) //nolint:bodyclose // Post closes it.
	if err := unwrap(answer, key, &made); err != nil {
		l.t.Fatal(err)
	}
	return made
}

func unwrap(answer gophercloud.Result, key string, into any) error {
	if fields, ok := answer.Body.(map[string]any); ok {
		answer.Body = fields[key]
	}
	return answer.ExtractInto(into)
}

// changeByHand changes a load balancer as a user would. It tries again while Octavia answers 409.
func (l *lab) changeByHand(what string, change func(context.Context) error) {
	l.t.Helper()
	awaitOctavia(l.t, "the chance to "+what, func(ctx context.Context) error {
		err := change(ctx)
		if err != nil && !gophercloud.ResponseCodeIs(err, http.StatusConflict) {
			l.t.Fatalf("%s: %v", what, err)
		}
		return err
	})
}

// loadBalancerTrees reads the cluster's load balancers whole, at a time when every part of them is ACTIVE.
func (l *lab) loadBalancerTrees() (trees []loadBalancerTree) {
	l.t.Helper()
	awaitOctavia(l.t, "the load balancers to settle", func(context.Context) error {
		trees = nil
		all := l.loadBalancers()
		for _, b := range all {
			if b.ProvisioningStatus == "ERROR" {
				l.t.Fatalf("load balancer %s is in ERROR", b.Name)
			} else if b.ProvisioningStatus != "ACTIVE" {
				return fmt.Errorf("%s is %s", b.Name, b.ProvisioningStatus)
			}
		}
		for _, b := range all {
			tree, err := l.readLoadBalancer(b.ID)
			if err != nil {
				return err
			}
			trees = append(trees, tree)
		}
		return nil
	})
	for _, ip := range l.floatingIPs() {
		if i := slices.IndexFunc(trees, func(b loadBalancerTree) bool { return b.VIPPortID == ip.PortID }); i >= 0 {
			trees[i].Floating, trees[i].FloatingDescription = ip.FloatingIP, ip.Description
		}
	}
	return trees
}

// onlyLoadBalancer is loadBalancerTrees for a cluster that must have one.
func (l *lab) onlyLoadBalancer() loadBalancerTree {
	l.t.Helper()
	trees := l.loadBalancerTrees()
	if len(trees) != 1 {
		l.t.Fatalf("want one load balancer, got %+v", trees)
	}
	return trees[0]
}

func (l *lab) readLoadBalancer(id string) (loadBalancerTree, error) {
	b, err := fetch[loadBalancerTree](l, l.octavia, "loadbalancer", "lbaas", "loadbalancers", id)
	if err == nil {
		b.Listeners, err = fetch[[]listenerTree](l, l.octavia, "listeners", "lbaas", "listeners?load_balancer_id="+id)
	}
	for i := 0; i < len(b.Listeners) && err == nil; i++ {
		if listener := &b.Listeners[i]; listener.PoolID != "" {
			listener.Pool, err = l.readPool(listener.PoolID)
		}
	}
	if i := slices.IndexFunc(b.parts(), func(a Assigned) bool { return a.Status != "ACTIVE" }); i >= 0 && err == nil {
		err = fmt.Errorf("%s of %s is %s", b.parts()[i].ID, b.Name, b.parts()[i].Status)
	}
	return b, err
}

func (l *lab) readPool(id string) (poolTree, error) {
	pool, err := fetch[poolTree](l, l.octavia, "pool", "lbaas", "pools", id)
	if err == nil {
		pool.Members, err = fetch[[]poolMember](l, l.octavia, "members", "lbaas", "pools", id, "members")
	}
	if err == nil && pool.MonitorID != "" {
		pool.Monitor, err = fetch[healthMonitor](l, l.octavia, "healthmonitor", "lbaas", "healthmonitors", pool.MonitorID)
	}
	return pool, err
}

// parts returns the load balancer and all that is in it.
func (b loadBalancerTree) parts() []Assigned {
	parts := []Assigned{b.Assigned}
	for _, listener := range b.Listeners {
		parts = append(parts, listener.Assigned, listener.Pool.Assigned, listener.Pool.Monitor.Assigned)
		for _, member := range listener.Pool.Members {
			parts = append(parts, member.Assigned)
		}
	}
	return slices.DeleteFunc(parts, func(a Assigned) bool { return a.ID == "" })
}

// listener returns the one on a port, or an empty one.
func (b loadBalancerTree) listener(port int32) listenerTree {
	for _, listener := range b.Listeners {
		if listener.Port == port {
			return listener
		}
	}
	return listenerTree{}
}

// groupTrees reads the cluster's security groups, each with the ports that have it.
func (l *lab) groupTrees() []groupTree {
	l.t.Helper()
	all := must(fetch[[]groupTree](l, l.neutron, "security_groups", "security-groups"))(l.t)
	all = slices.DeleteFunc(all, func(g groupTree) bool { return !strings.Contains(g.Description, l.name) })
	for _, port := range listAll(l.t, ports.List(l.neutron, ports.ListOpts{NetworkID: l.networkID}), ports.ExtractPorts) {
		for i := range all {
			if slices.Contains(port.SecurityGroups, all[i].ID) {
				all[i].PortIDs = append(all[i].PortIDs, port.ID)
			}
		}
	}
	return all
}
