package sim

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// L7Policy is an Octavia layer 7 policy with its rules.
type L7Policy struct {
	Provisioned
	Description string `json:"description" sim:"post,put"`
	ListenerID  string `json:"listener_id" sim:"post,need,uuid"`
	Action      string `json:"action" sim:"post,put,need,in=REJECT|REDIRECT_TO_URL|REDIRECT_TO_POOL|REDIRECT_PREFIX"`
	// Position counts from 1.
	Position int `json:"position" sim:"post,put,min=1,max=2147483647"`

	RedirectPoolID   string    `json:"redirect_pool_id" sim:"post,put,null,uuid"`
	RedirectURL      string    `json:"redirect_url" sim:"post,put,null"`
	RedirectPrefix   string    `json:"redirect_prefix" sim:"post,put,null,since=4"`
	RedirectHTTPCode int       `json:"redirect_http_code" sim:"post,put,null,since=9"`
	Rules            []*L7Rule `json:"rules" sim:"hide"`

	listener *Listener
}

const (
	actionReject = "REJECT"
	actionPool   = "REDIRECT_TO_POOL"
	actionURL    = "REDIRECT_TO_URL"
	actionPrefix = "REDIRECT_PREFIX"
)

// Policies returns the policies of all listeners, each listener's in the order of their positions.
func (lb *LoadBalancer) Policies() []*L7Policy {
	var policies []*L7Policy
	for _, listener := range lb.Listeners {
		policies = append(policies, listener.Policies...)
	}
	return policies
}

func (c *Cloud) policies() octaviaCollection[L7Policy, *L7Policy] {
	return octaviaCollection[L7Policy, *L7Policy]{
		cloud: c, name: "l7policy", plural: "l7policies", path: "/l7policies",
		of:        func(_ *call, lb *LoadBalancer) []*L7Policy { return lb.Policies() },
		relations: func(p *L7Policy, shown object) { shown["rules"] = references(p.Rules...) },
		create:    c.createPolicy, update: c.updatePolicy,
		remove: func(_ *call, p *L7Policy) error { return c.changePolicy(p, pendingDelete) },
	}
}

func (c *Cloud) changePolicy(policy *L7Policy, status string) error {
	return c.changeChild(policy.listener.lb, []part{policy.listener}, policy, status)
}

func (c *Cloud) createPolicy(r *call, attrs attributes) (*L7Policy, error) {
	var rules []attributes
	if err := takeAttribute(attrs, "rules", &rules); err != nil {
		return nil, err
	}
	policy := &L7Policy{}
	if err := c.fillPart(policy, "", attrs); err != nil {
		return nil, err
	}
	listener, err := c.listeners().find(r, policy.ListenerID)
	if err != nil {
		return nil, err
	}

	lb := listener.lb
	policy.ProjectID, policy.listener = lb.ProjectID, listener
	if err := policy.settleAction(attrs); err != nil {
		return nil, err
	}
	err = cmp.Or(policy.checkPool(), c.checkOctaviaQuota(lb.ProjectID, []part{policy}), checkMutable(lb))
	switch {
	case err != nil:
		return nil, err
	case len(rules) > 0: // the schema has them, but the database layer cannot store them
		return nil, refuse(http.StatusInternalServerError, "'dict' object has no attribute '_sa_instance_state'")
	case lb.Provider == providerOVN:
		return nil, notImplemented(lb, "This provider does not support creating l7policies.")
	}

	c.placePolicy(policy, cmp.Or(policy.Position, len(listener.Policies)+1))
	return policy, c.changePolicy(policy, pendingCreate)
}

func (c *Cloud) updatePolicy(_ *call, policy, changed *L7Policy, attrs attributes) error {
	if len(attrs) == 0 {
		return invalidPolicy("Invalid update options")
	}
	if err := changed.settleAction(attrs); err != nil {
		return err
	}
	if err := cmp.Or(changed.checkPool(), checkMutable(policy.listener.lb)); err != nil {
		return err
	}

	position := cmp.Or(changed.Position, policy.Position)
	*policy = *changed
	c.placePolicy(policy, position)
	return c.changePolicy(policy, pendingUpdate)
}

// placePolicy puts a policy at a position of its listener, or last if there are not that many.
func (c *Cloud) placePolicy(policy *L7Policy, position int) {
	listener := policy.listener
	others := where(listener.Policies, func(p *L7Policy) bool { return p != policy })
	policy.Position = min(position, len(others)+1)
	listener.Policies = slices.Insert(others, policy.Position-1, policy)
	c.renumberPolicies(listener)
}

// renumberPolicies closes the gaps between positions. A policy that moves counts as updated.
func (c *Cloud) renumberPolicies(listener *Listener) {
	for i, policy := range listener.Policies {
		if policy.Position != i+1 {
			policy.Position, policy.UpdatedAt = i+1, c.timestamp()
		}
	}
}

func invalidPolicy(cause string) error {
	return refuse(http.StatusBadRequest, "Invalid L7 Policy arguments: %s", cause)
}

// checkTarget requires the target of an action in the same request as the action, even in an update.
func checkTarget(attrs attributes) error {
	switch action := stringAttribute(attrs, "action"); {
	case action == actionURL && !attrs.given("redirect_url"):
		return invalidPolicy("redirect_url must not be None")
	case action == actionPrefix && !attrs.given("redirect_prefix"):
		return invalidPolicy("redirect_prefix must not be None")
	case action == actionPool && !attrs.given("redirect_pool_id"):
		return invalidPolicy("redirect_pool_id or redirect_pool must not be None")
	case action != actionURL && attrs.given("redirect_pool_id") && attrs.given("redirect_prefix"):
		return invalidPolicy("Cannot specify redirect_pool_id and redirect_url or redirect_prefix at the same time")
	}
	return nil
}

// settleAction lets the target that a request names decide the action, and clears the other targets.
// A request that names a URL without a code sets the code to 302, whatever it was.
func (p *L7Policy) settleAction(attrs attributes) error {
	if err := cmp.Or(p.checkRedirect(), checkTarget(attrs)); err != nil {
		return err
	}

	code := http.StatusFound
	if attrs.given("redirect_http_code") {
		code = p.RedirectHTTPCode
	}
	switch action := stringAttribute(attrs, "action"); {
	case action == actionReject:
		p.RedirectPoolID, p.RedirectURL, p.RedirectPrefix, p.RedirectHTTPCode = "", "", "", 0
	case action != actionURL && attrs.given("redirect_pool_id"):
		p.Action, p.RedirectURL, p.RedirectPrefix, p.RedirectHTTPCode = actionPool, "", "", 0
	case attrs.given("redirect_url"):
		p.Action, p.RedirectPoolID, p.RedirectPrefix, p.RedirectHTTPCode = actionURL, "", "", code
	case attrs.given("redirect_prefix"):
		p.Action, p.RedirectPoolID, p.RedirectURL, p.RedirectHTTPCode = actionPrefix, "", "", code
	}
	return nil
}

func (p *L7Policy) checkRedirect() error {
	if !slices.Contains([]int{0, 301, 302, 303, 307, 308}, p.RedirectHTTPCode) {
		return invalidValue("redirect_http_code", strconv.Itoa(p.RedirectHTTPCode),
			"Value should be one of: 301, 302, 303, 307, 308")
	}
	const cause = "Value must be a valid URL string"
	switch {
	case p.RedirectURL != "" && !isWebURL(p.RedirectURL):
		return invalidValue("redirect_url", p.RedirectURL, cause)
	case p.RedirectPrefix != "" && !isWebURL(p.RedirectPrefix):
		return invalidValue("redirect_prefix", p.RedirectPrefix, cause)
	}
	return nil
}

func isWebURL(text string) bool {
	parsed, err := url.Parse(text)
	if err != nil || strings.Contains(text, " ") {
		return false
	}
	return parsed.Host != "" && slices.Contains([]string{"http", "https"}, parsed.Scheme)
}

func (p *L7Policy) checkPool() error { return p.listener.checkPool(p.RedirectPoolID) }
