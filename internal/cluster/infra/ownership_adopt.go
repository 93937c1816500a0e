package infra

import (
	"slices"
	"strings"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// adoptUnrecorded puts into the record the listed resources that the ownership table shows to be the cluster's.
func (o *observation) adoptUnrecorded() {
	// One unrecorded resource that is attached to the rest shows that the record is old, and so do several that have
	// only the cluster's ID. In a second pass, the names alone then suffice for the others.
	nameOnlyMatches := o.adoptPass(false)
	recordIsOld := o.record.Lost || len(o.recovered) > 0 || nameOnlyMatches > 1
	if recordIsOld {
		o.adoptPass(true)
	}
}

// adoptPass applies the ownership table to all that has the cluster's mark. It returns how many keys stay empty
// although exactly one resource has their name.
func (o *observation) adoptPass(recordIsOld bool) (nameOnlyMatches int) {
	o.duplicates, o.lookalikes, o.problems = map[string][]string{}, nil, nil

	// The facts about each kind rest on what has been adopted of the kinds before it.
	for _, kind := range []string{
		kindPort, kindServer, kindSubnet, kindNetwork, kindRouter, kindRouterInterface, kindSecurityGroup,
		kindServerGroup, kindLoadBalancer, kindFloatingIP, kindKeypair, kindCredential,
	} {
		o.recoverNetworkIDs()
		if kind == kindRouterInterface {
			o.adoptRouterInterface()
			continue
		}

		for _, key := range sortedSet(o.keys(kind), o.possibleKeys(kind)) {
			hasOnlyName := o.adopt(key, recordIsOld)
			if hasOnlyName {
				nameOnlyMatches++
			}
		}
	}
	return nameOnlyMatches
}

// adopt applies the ownership table to the candidates for one key. It reports whether one of them would be adopted
// if the record were known to be old.
func (o *observation) adopt(key string, recordIsOld bool) (hasOnlyName bool) {
	var ambiguousIDs []string
	for _, c := range o.candidates(key) {
		entry := o.record.Resources[key]
		c.facts.createUnanswered = entry.Unanswered > 0
		c.facts.keyOccupied = entry.ID != ""
		c.facts.recordIsOld = recordIsOld

		switch decideOwnership(c.facts) {
		case createResult:
			o.recordCreateResult(key, c.id)
		case unrecorded:
			o.recordRecovered(key, c.id)
		case duplicate:
			o.duplicates[key] = append(o.duplicates[key], c.id)
		case ambiguous:
			ambiguousIDs = append(ambiguousIDs, c.id)
		case unproven:
			hasOnlyName = !c.facts.mustBeAttached && !c.facts.notUnique
			o.addLookalike(key, c.id, "nothing else shows that cleat created it")
		case foreignCopy:
			o.addLookalike(key, c.id, "it seems to be a copy")
		}
	}

	if len(ambiguousIDs) > 0 {
		o.problems = append(o.problems, fault.
			Errorf("the state lacks %s %s, and each of %s could be it",
				displayKind(key), o.nameOf(key), strings.Join(ambiguousIDs, ", ")).
			WithFix("rename those that cleat did not create"))
	}
	return hasOnlyName
}

// adoptRouterInterface does without the table, since a router's interface has no name and may consist of several ports.
func (o *observation) adoptRouterInterface() {
	entry, candidates := o.record.Resources[kindRouterInterface], o.candidates(kindRouterInterface)
	if entry.ID != "" || len(candidates) == 0 {
		return
	}

	// An interface between the user's subnet and the user's router is the user's. Deleting it would cut the subnet off.
	ownsSubnetOrRouter := o.idOf(kindSubnet) != "" || o.idOf(kindRouter) != ""
	if entry.Unanswered > 0 {
		o.recordCreateResult(kindRouterInterface, candidates[0].id)
	} else if ownsSubnetOrRouter {
		o.recordRecovered(kindRouterInterface, candidates[0].id)
	}
}

func (o *observation) recordCreateResult(key, id string) {
	o.record.Edit(key, func(r *state.Resource) {
		r.ID, r.Before = id, nil
		r.Unanswered--
	})
}

func (o *observation) recordRecovered(key, id string) {
	o.record.Edit(key, func(r *state.Resource) { r.ID = id })
	o.recovered = append(o.recovered, key)
	o.vanished = slices.DeleteFunc(o.vanished, func(vanished string) bool { return vanished == key })
}

func (o *observation) addLookalike(key, id, why string) {
	change := Change{Action: Keep, Kind: displayKind(key), Name: o.nameOf(key), ID: id, Detail: why}
	o.lookalikes = append(o.lookalikes, change)
}

// possibleKeys returns the keys of a kind for which the cloud may hold a resource with the cluster's mark.
func (o *observation) possibleKeys(kind string) []string {
	switch kind {
	case kindPort:
		return o.possiblePortKeys()
	case kindServer:
		var keys []string
		for _, portKey := range o.keys(kindPort) {
			keys = append(keys, keyOf(kindServer, machineOf(portKey)))
		}
		return keys
	case kindServerGroup:
		return o.possibleServerGroupKeys()
	case kindKeypair:
		return o.possibleKeypairKeys()
	case kindSecurityGroup:
		return []string{controlPlaneGroup, nodeGroup, loadBalancerGroup}
	case kindCredential:
		return []string{keyOf(kindCredential, o.provisioner.cloud.Login().UserID)}
	default:
		return []string{kind}
	}
}

func (o *observation) possiblePortKeys() (keys []string) {
	for _, port := range o.ports {
		machine, hasMark := o.provisioner.machineInPortName(port)
		_, _, isMachineName := o.parseMachineName(machine)
		if hasMark && isMachineName {
			keys = append(keys, keyOf(kindPort, machine))
		}
	}
	return keys
}

func (o *observation) parseMachineName(name string) (group string, serial int, ok bool) {
	return machineset.ParseName(shortName(o.provisioner.cluster.Name), name)
}

func (o *observation) possibleKeypairKeys() (keys []string) {
	for _, name := range o.keypairs {
		hash, hasMark := strings.CutPrefix(name, o.nameOf(kindKeypair))
		if hasMark && len(hash) == shortHashLength {
			keys = append(keys, keyOf(kindKeypair, o.provisioner.cloud.Login().UserID, hash))
		}
	}
	return keys
}

func (o *observation) possibleServerGroupKeys() (keys []string) {
	for _, group := range o.serverGroups {
		isRecorded := slices.ContainsFunc(o.keys(kindServerGroup), func(key string) bool { return o.idOf(key) == group.ID })
		if key, ok := o.serverGroupKeyInName(group); ok && !isRecorded {
			keys = append(keys, key)
		}
	}
	return keys
}

// serverGroupKeyInName reads a name of the form "MARK-GROUP-POLICY".
func (o *observation) serverGroupKeyInName(group openstack.ServerGroup) (key string, ok bool) {
	rest, hasMark := strings.CutPrefix(group.Name, o.provisioner.mark+"-")
	if !hasMark {
		return "", false
	}
	// A policy comes before those that are suffixes of it.
	for _, policy := range []string{"soft-anti-affinity", "anti-affinity", "soft-affinity", "affinity"} {
		if name, found := strings.CutSuffix(rest, "-"+policy); found {
			return keyOf(kindServerGroup, name, policy), true
		}
	}
	return "", false
}
