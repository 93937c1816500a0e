package sim

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"
	"strings"
)

// L7Rule is one condition of a policy. The types that look at a client's certificate are not simulated.
type L7Rule struct {
	Provisioned
	Type        string `json:"type" sim:"post,put,need,in=HOST_NAME|PATH|FILE_TYPE|HEADER|COOKIE"`
	CompareType string `json:"compare_type" sim:"post,put,need,in=REGEX|STARTS_WITH|ENDS_WITH|CONTAINS|EQUAL_TO"`
	Key         string `json:"key" sim:"post,put,null"`
	Value       string `json:"value" sim:"post,put,need"`
	Invert      bool   `json:"invert" sim:"post,put"`

	policy *L7Policy
}

const (
	ruleHost     = "HOST_NAME"
	ruleFileType = "FILE_TYPE"
	ruleHeader   = "HEADER"
	ruleCookie   = "COOKIE"
	compareRegex = "REGEX"

	maxRulesPerPolicy = 50
)

func (c *Cloud) l7Rules() octaviaCollection[L7Rule, *L7Rule] {
	return octaviaCollection[L7Rule, *L7Rule]{
		cloud: c, name: "rule", path: "/l7policies/{policy}/rules",
		of: func(r *call, lb *LoadBalancer) []*L7Rule {
			policy := first(lb.Policies(), func(p *L7Policy) bool { return p.ID == r.PathValue("policy") })
			if policy == nil {
				return nil
			}
			return policy.Rules
		},
		parent: func(r *call) error {
			_, err := c.policyOfPath(r)
			return err
		},
		relations: func(_ *L7Rule, shown object) { delete(shown, "name") },
		create:    c.createL7Rule, update: c.updateL7Rule,
		remove: func(_ *call, rule *L7Rule) error { return c.changeL7Rule(rule, pendingDelete) },
	}
}

// policyOfPath finds the policy that a rule's path goes through. Octavia spells a missing one differently here.
func (c *Cloud) policyOfPath(r *call) (*L7Policy, error) {
	id := r.PathValue("policy")
	policy, err := c.policies().find(r, id)
	if refused, ok := errors.AsType[*refusal](err); ok && refused.kind == refusedMissing {
		return nil, refuse(http.StatusNotFound, "L7Policy %s not found.", id)
	}
	return policy, err
}

// changeL7Rule starts work on a rule, which locks its policy and listener too.
func (c *Cloud) changeL7Rule(rule *L7Rule, status string) error {
	policy := rule.policy
	if err := checkMutable(policy); err != nil {
		return err
	}
	return c.changeChild(policy.listener.lb, []part{policy.listener, policy}, rule, status)
}

func (c *Cloud) createL7Rule(r *call, attrs attributes) (*L7Rule, error) {
	policy, err := c.policyOfPath(r)
	if err != nil {
		return nil, err
	}
	rule := &L7Rule{policy: policy}
	if err := c.fillPart(rule, policy.ProjectID, attrs); err != nil {
		return nil, err
	}
	if err := rule.check(attrs); err != nil {
		return nil, err
	}
	if len(policy.Rules) >= maxRulesPerPolicy {
		return nil, refuse(http.StatusConflict, "Too many rules on L7 policy %s", policy.ID)
	}
	err = cmp.Or(c.checkOctaviaQuota(policy.ProjectID, []part{rule}), checkMutable(policy, policy.listener.lb))
	if err != nil {
		return nil, err
	}

	policy.Rules = append(policy.Rules, rule)
	return rule, c.changeL7Rule(rule, pendingCreate)
}

func (c *Cloud) updateL7Rule(_ *call, rule, changed *L7Rule, attrs attributes) error {
	if err := cmp.Or(changed.check(attrs), checkMutable(rule.policy, rule.policy.listener.lb)); err != nil {
		return err
	}
	if !changed.needsKey() {
		changed.Key = ""
	}
	*rule = *changed
	return c.changeL7Rule(rule, pendingUpdate)
}

func (rule *L7Rule) needsKey() bool { return rule.Type == ruleHeader || rule.Type == ruleCookie }

// What Octavia allows in the name of a header or cookie, and in a value that is no regular expression.
var (
	headerName  = regexp.MustCompile("^[a-zA-Z0-9!#$%&'*+,.^_`|~-]+$")
	headerValue = regexp.MustCompile(`^([!-~]+|"[\t -~]*")$`)
	cookieValue = regexp.MustCompile(`^[!#-:<-\[\]-~]+$`)
)

func (rule *L7Rule) check(attrs attributes) error {
	switch {
	case attrs.has("name"):
		return rejectOctavia(badAttribute{kind: attributeUnknown, name: "name"})
	case strings.ContainsAny(rule.Value, "\r\n"):
		return invalidValue("value", rule.Value, `Value should match the pattern ^[^\r\n]*$`)
	}
	if cause := rule.flaw(); cause != "" {
		return refuse(http.StatusBadRequest, "Error parsing L7Rule: %s", cause)
	}
	return nil
}

// flaw says what is wrong with a rule that fits the schema, or returns "".
func (rule *L7Rule) flaw() string {
	allowed, what := headerValue, "comparison value"
	switch rule.Type {
	case ruleHeader:
		what = "header value"
	case ruleCookie:
		allowed, what = cookieValue, "cookie value"
	}

	switch {
	case rule.Value == "":
		return "Invalid L7 Rule: L7 rule type requires a value"
	case rule.needsKey() && rule.Key == "":
		return "Invalid L7 Rule: L7 rule type requires a key"
	case rule.needsKey() && !headerName.MatchString(rule.Key):
		return "Invalid characters in key"
	case rule.CompareType == compareRegex:
		if err := checkPythonRegex(rule.Value); err != nil {
			return "Unable to parse regular expression: " + err.Error()
		}
	case rule.Type == ruleFileType && rule.CompareType != "EQUAL_TO":
		return "Invalid L7 Rule: invalid comparison type for rule type"
	case !allowed.MatchString(rule.Value):
		return "Invalid characters in " + what
	}
	return ""
}

var (
	lookaround = regexp.MustCompile(`\(\?<?[=!]`)
	// goOnlyEscape finds the escapes that Go and PCRE know and Python does not.
	goOnlyEscape = regexp.MustCompile(`(^|[^\\])(\\\\)*\\([zpPQ]|x\{)`)
)

// checkPythonRegex approximates Python's parser with Go's.
func checkPythonRegex(pattern string) error {
	if goOnlyEscape.MatchString(pattern) {
		return errors.New("bad escape")
	}
	_, err := regexp.Compile(lookaround.ReplaceAllString(pattern, "(?:"))
	return err
}
