package model

// Predecessor describes the load balancer that another controller would have built for an owner. If the owner shows the
// address of a load balancer with that name, it is adopted. Until LoadBalancer.ApplyHeld is set, it is then kept in
// this form, which serves as before and which the other controller can take back.
type Predecessor struct {
	// Name is that of the load balancer, of its listener and of its security group. The names of its secrets in Barbican
	// are Name, an underscore and more.
	Name string
	// Listeners are all that the other controller may have made. Only those that exist are kept up, and none is added.
	// Their policies stay in the order that they have, and a new one goes last.
	Listeners []Listener
	// Pools have the names that the other controller gives them as their keys.
	Pools []Pool
	// PolicyDescription is what the other controller writes on each of its policies.
	PolicyDescription string
	// Gains tells the user what the held changes would bring. It completes the sentence "To ..., set the annotation".
	Gains string
}
