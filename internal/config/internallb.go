package config

import "slices"

const keyInternal = "internal-lb"

// noteInternalRequests remembers the first line that seems to ask for internal load balancers, in any section.
func (r *reader) noteInternalRequests(lines []confLine) {
	synonyms := []string{keyInternal, "internal-load-balancer", "internal-only", "internal"}
	for _, line := range lines {
		line.text = trimBlanks(line.text)
		asks := line.isTrue() && Nearest(line.at.Key, synonyms) != ""
		if asks && r.internalRequest == nil {
			r.internalRequest = &line.at
		}
	}
}

// checkInternalRequest refuses a request for internal load balancers that has no effect, because it is misspelt or in
// the wrong section. Any other unknown key is only a warning, but here every Service would get a public address.
func (r *reader) checkInternalRequest() error {
	_, isSet := r.config.Origins[fullName(sectionLoadBalancer, keyInternal)]
	if r.internalRequest == nil || isSet || slices.Contains(r.unusedSections, sectionLoadBalancer) {
		return nil
	}
	return r.internalRequest.errorf("has no effect, so Services would get public addresses").
		WithSetting(fullName(sectionLoadBalancer, keyInternal)).
		WithFix("write %s = true in [%s], or remove the line", keyInternal, sectionLoadBalancer)
}
