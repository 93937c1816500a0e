// Package route keeps a router's routes to the Nodes' pod ranges, and the allowed address pairs that let pod
// traffic through the Nodes' ports. Routes carry no mark of their owner, so one is removed only on evidence
// that it is this cluster's; the others are left and reported.
//
// One pass is Table.Sync (table.go). It takes the Nodes (node.go), reads the router and the ports (observe.go), plans
// without I/O (plan.go, stale.go), and writes first the pairs (apply.go) and then the routes (writer.go). Afterwards
// Groups (groups.go) checks that the Nodes' security groups admit the pods (admission.go).
//
// # When a Node leaves
//
// The next pass finds a route that no Node needs, and state.judgeStale (stale.go) decides on it:
//
//   - If the server was deleted, no port holds the next hop, or the port is attached to nothing. The route is removed.
//   - If the server still exists, the route and its address pair are removed only if this process remembers that they
//     served a Node (Table.remember). Groups then takes the pods' security group off the port.
//   - After a restart nothing is remembered, so a route to a server that still exists is left and reported, unless its
//     range is now another Node's and the old port does not let it through.
package route
