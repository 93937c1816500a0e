// Package node ties Kubernetes Nodes to Nova servers: which server a Node is, its labels and addresses, and whether it
// is shut off or gone. It never writes to the cloud, and calls a server gone only on proof. The node controllers of
// k8s.io/cloud-provider ask Instances, and they are what changes or deletes a Node.
//
// # When a Node joins
//
// Instances.InstanceMetadata (instances.go) finds its server through the Finder (finder.go): by the provider ID
// (identity.go) or, without one, by the system UUID, name and addresses (evidence.go, hostname.go, index.go).
// addresses.go orders the server's addresses.
//
// # When a Node leaves
//
//  1. The Node stops being Ready. From then on the node lifecycle controller calls Instances.InstanceExists and
//     Instances.InstanceShutdown (removal.go) every few seconds.
//  2. If the server is shut off, that controller taints the Node, which stays.
//  3. If Nova answers 404 and Neutron has no port of the server, that controller deletes the Node. If Neutron does not
//     confirm it, the Node is deleted only after Nova has answered so for removalGrace. A Node without a provider ID,
//     or from another region or provider, is never deleted.
//  4. Once the Node is deleted, by whomever, Instances.Forget drops what is remembered of it. Package route removes its
//     routes, package lb its load balancer members, and package volume detaches its volumes when Kubernetes asks.
package node
