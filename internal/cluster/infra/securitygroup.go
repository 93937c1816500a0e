package infra

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

func (b *buildPlanner) securityGroupKeys() []string {
	if b.layout.LoadBalancers == string(openstack.Neutron) {
		return []string{controlPlaneGroup, nodeGroup, loadBalancerGroup}
	}
	return []string{controlPlaneGroup, nodeGroup}
}

func (b *buildPlanner) planSecurityGroups() {
	for _, key := range b.securityGroupKeys() {
		if b.idOf(key) != "" {
			continue
		}
		b.quotaNeeded["security_group"]++
		b.quotaNeeded["security_group_rule"]++ // Neutron adds one for IPv6 egress.

		request := openstack.NewSecurityGroup{Name: b.nameOf(key), Description: "Kubernetes cluster " + b.spec.Name}
		b.plan.add(b.simpleCreateStep(key, func(ctx context.Context) (string, error) {
			group, err := b.provisioner.cloud.CreateSecurityGroup(ctx, request, b.capabilities.extensions)
			return group.ID, err
		}))
	}
}

func (b *buildPlanner) planRules() {
	recordIsOld := len(b.observed.recovered) > 0 || len(b.observed.recoveredJoins) > 0
	for _, key := range b.securityGroupKeys() {
		group, _ := find(b.observed.securityGroups, func(g openstack.SecurityGroup) bool { return g.ID == b.idOf(key) })
		if recordIsOld {
			b.recoverRules(key, group)
		}
		b.planRulesOf(key, group)
	}
}

func (b *buildPlanner) planRulesOf(key string, group openstack.SecurityGroup) {
	missing, unwanted := b.diffRules(key, group, b.record)
	// Without a load balancer, limited access must admit the floating IP, which is known only after its step.
	awaitsFloatingIP := key == controlPlaneGroup && b.layout.Exposure == spec.None &&
		b.plan.provides(kindFloatingIP) && apiClients(b.spec, *b.layout) != nil
	if len(missing) == 0 && len(unwanted) == 0 && !awaitsFloatingIP {
		return
	}
	b.quotaNeeded["security_group_rule"] += int64(len(missing))

	detail := describeRules(missing, unwanted, b.record)
	s := step{
		Change: Change{Action: Update, Kind: "rules of", Name: b.nameOf(key), ID: group.ID, Detail: detail},
		needs:  []string{key, controlPlaneGroup, nodeGroup},
		parent: key,
		run:    func(ctx context.Context) error { return b.syncRules(ctx, key) },
	}
	if group.ID == "" {
		s.Action = Create
	} else {
		s.Diff = diffOfRules(group, missing, unwanted, b.record)
	}

	narrowsAccess := key != nodeGroup && len(unwanted) > 0
	if narrowsAccess && awaitsFloatingIP {
		// The old rules must go before the floating IP is attached, so the step runs both before and after that.
		early := s
		early.provides, early.hidden = accessLimited, true
		b.plan.add(early)
	} else if narrowsAccess {
		s.provides = accessLimited
	}
	if awaitsFloatingIP {
		s.needs = append(slices.Clone(s.needs), kindFloatingIP)
	}
	b.plan.add(s)
}

// recoverRules records again the rules that the spec asks for. Any other that opens the API or SSH may have been
// cleat's too, under an earlier spec and without a description, so it gets a warning.
func (b *buildPlanner) recoverRules(key string, group openstack.SecurityGroup) {
	wanted := wantedRules(key, b.spec, b.record.Layout)
	recorded := slices.Clone(b.record.Resources[key].Rules)
	for _, found := range group.Rules {
		r, ok := normaliseRule(found, b.record)
		if !ok || slices.Contains(recorded, r.String()) {
			continue
		}

		isAdminPort := r.low == APIPort || r.low == sshPort
		opensAdminPort := !r.egress && r.low == r.high && isAdminPort
		if slices.Contains(wanted, r) {
			recorded = append(recorded, r.String())
		} else if opensAdminPort && found.Description != b.provisioner.mark {
			b.plan.Warnf("rule %s of security group %s admits %s to port %d, which the spec does not: "+
				"delete it, unless you added it", found.ID, group.Name, cmp.Or(r.from, "anyone"), r.low)
		}
	}
	slices.Sort(recorded)
	b.record.Edit(key, func(r *state.Resource) { r.Rules = recorded })
}

// syncRules brings a security group to the spec. A rule leaves the record only once a read shows the group without it:
// a 404 to its delete proves nothing, and a rule that is not recorded may count as the user's and stay for good.
func (b *buildPlanner) syncRules(ctx context.Context, key string) error {
	p := b.provisioner
	if err := retryWrite(ctx, func() error { return b.writeRules(ctx, key) }); err != nil {
		return err
	}

	record := p.cluster.Record()
	_, err := p.awaitSecurityGroup(ctx, record.Resources[key].ID, func(group openstack.SecurityGroup) bool {
		missing, unwanted := b.diffRules(key, group, record)
		return len(missing) == 0 && len(unwanted) == 0
	})
	if err != nil {
		return err
	}

	wanted := ruleTexts(wantedRules(key, b.spec, record.Layout))
	return p.editResource(ctx, key, func(r *state.Resource) {
		r.Rules = slices.DeleteFunc(slices.Clone(r.Rules), func(text string) bool { return !slices.Contains(wanted, text) })
	})
}

// writeRules adds before it deletes, so that the servers never lose each other.
func (b *buildPlanner) writeRules(ctx context.Context, key string) error {
	p := b.provisioner
	record := p.cluster.Record()
	group, err := p.awaitSecurityGroup(ctx, record.Resources[key].ID, func(openstack.SecurityGroup) bool { return true })
	if err != nil {
		return err
	}
	missing, unwanted := b.diffRules(key, group, record)

	err = p.editResource(ctx, key, func(r *state.Resource) { r.Rules = sortedSet(r.Rules, ruleTexts(missing)) })
	if err != nil {
		return err
	}
	if err := b.createRules(ctx, group.ID, missing, record); err != nil {
		return err
	}

	for _, found := range unwanted {
		if err := p.cloud.DeleteRule(ctx, found.ID); err != nil {
			return err
		}
	}
	return nil
}

// createRules gives the rules the cluster's mark where the cloud keeps a description, so that they are known as
// cleat's even after an older record is restored.
func (b *buildPlanner) createRules(ctx context.Context, groupID string, rules []rule, record *state.Record) error {
	if len(rules) == 0 {
		return nil
	}
	var plain, marked []openstack.Rule
	for _, r := range rules {
		request := r.request(groupID, record)
		wouldAdmitEveryone := request.RemoteGroup == "" && !request.Remote.IsValid()
		if wouldAdmitEveryone && r.from != "" {
			return fault.Errorf("a rule is for %s, which does not exist", r.from).WithFix("run this command again")
		}
		plain = append(plain, request)
		request.Description = b.provisioner.mark
		marked = append(marked, request)
	}

	if b.capabilities.extensions["standard-attr-description"] {
		err := b.provisioner.cloud.CreateRules(ctx, marked)
		if !refusesDescription(err) {
			return err
		}
	}
	return b.provisioner.cloud.CreateRules(ctx, plain)
}

// refusesDescription reports whether Neutron has refused a request for its description. Only its text says so.
func refusesDescription(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && failure.Kind == openstack.Invalid && strings.Contains(failure.Message, "description")
}

// awaitSecurityGroup returns a group once a read shows it and accept agrees. It reads the group and not its rules,
// because Contrail's list of rules ignores every filter.
func (p *Provisioner) awaitSecurityGroup(
	ctx context.Context, id string, accept func(openstack.SecurityGroup) bool,
) (group openstack.SecurityGroup, err error) {
	err = awaitVisible(ctx, "the rules of security group "+id, func() (visible bool, err error) {
		group, err = p.cloud.SecurityGroup(ctx, id)
		return err == nil && accept(group), err
	})
	return group, err
}

// addPortToGroup puts a port in the security group with a key. With exclusive, the port leaves its other groups.
func (p *Provisioner) addPortToGroup(ctx context.Context, portID, key string, exclusive bool) error {
	groupID := p.storedID(key)
	isInGroup := func(port openstack.Port) bool { return slices.Contains(port.SecurityGroups, groupID) }
	err := retryWrite(ctx, func() error {
		port, err := p.awaitPort(ctx, portID, func(openstack.Port) bool { return true })
		if err != nil || isInGroup(port) {
			return err
		}
		groups := []string{groupID}
		if !exclusive {
			groups = append(groups, port.SecurityGroups...)
		}
		_, err = p.cloud.UpdatePort(ctx, port, openstack.PortChange{SecurityGroups: &groups})
		return err
	})
	if err != nil {
		return err
	}

	_, err = p.awaitPort(ctx, portID, isInGroup)
	return err
}
