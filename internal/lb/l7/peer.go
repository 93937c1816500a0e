package l7

import (
	"fmt"
	"regexp"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

// peerPathForm is what Octavia accepts as a path and HAProxy reads as text: visible ASCII without "#" and quotes.
var peerPathForm = regexp.MustCompile(`^/[!$-&(-~]*$`)

// PeerRules returns the rules that octavia-ingress-controller writes for one path of an Ingress, on a listener with
// that port. It sends the path as it is, so one that needs escaping is an error. So is a wildcard host.
func PeerRules(host, path string, port int) ([]model.Rule, error) {
	if err := checkHost(Host{Name: host}); err != nil {
		return nil, err
	}
	if strings.HasPrefix(host, "*") {
		return nil, fault.Errorf("octavia-ingress-controller has no rule for the wildcard %q", clip.Quote(host))
	}
	if len(path) > model.MaxRuleBytes || !peerPathForm.MatchString(path) {
		return nil, fault.Errorf("octavia-ingress-controller has no safe rule for the path %q", clip.Quote(path))
	}

	var rules []model.Rule
	if host != "" {
		expression := fmt.Sprintf("^%s(:%d)?$", strings.ReplaceAll(host, ".", `\.`), port)
		rules = append(rules, model.Rule{Type: model.RuleHost, Comparison: model.Regex, Value: expression})
	}
	return append(rules, model.Rule{Type: model.RulePath, Comparison: model.StartsWith, Value: path}), nil
}
