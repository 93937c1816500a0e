package sim

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// answerWithFaults is service.answer with the faults that misreport the state: lag, denials and incomplete lists.
func (c *Cloud) answerWithFaults(r *call) reply {
	denied := r.fault.Deny && r.namesResource()
	lag := c.opts.ReadLag[r.service.name]

	var shown *state
	switch {
	case denied && r.service.name == Swift: // it would create a container that it does not have
		r.err = swiftError(http.StatusNotFound)
	case denied:
		shown = &state{}
	case lag > 0 && r.reads() && !r.byHand:
		shown = &c.history[c.versionAt(c.now.Add(-lag))].state
	}

	if shown != nil {
		c.swapState(shown)
		defer c.swapState(shown)
	}

	result := r.service.answer(r)
	body, isObject := result.body.(object)
	if isObject && r.reads() {
		r.fault.trimList(body)
	}
	return result
}

var idInPath = regexp.MustCompile(`/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// namesResource is false for a POST that only creates, since that has nothing to deny.
func (r *call) namesResource() bool {
	return r.Method != http.MethodPost || r.service.name == Swift || idInPath.MatchString(r.URL.Path)
}

// omits reports whether a list leaves out the item with an ID.
func (f Fault) omits(id string) bool { return f.EmptyList || slices.Contains(f.Omit, id) }

// trimList takes the omitted items out of an answer, if it is a list. It serves the lists that have
// no pages; those that have leave the items out before they fill a page.
func (f Fault) trimList(body object) {
	_, isResource := body["name"] // Glance and Barbican do not wrap a single resource
	omitsAny := f.EmptyList || len(f.Omit) > 0
	if isResource || !omitsAny {
		return
	}

	for key, value := range body {
		items, isList := value.([]object)
		if !isList || key == "versions" || strings.HasSuffix(key, "_links") {
			continue
		}
		body[key] = slices.DeleteFunc(items, func(item object) bool { return f.omits(listedID(item)) })
	}

	if f.EmptyList {
		delete(body, "next") // Glance's link to the next page
	}
}

// listedID is the ID of an item in a list. A key pair has only a name.
func listedID(item object) string {
	id := item["id"]
	keyPair, isKeyPair := item["keypair"].(object)
	if isKeyPair {
		id = keyPair["name"]
	}
	text, _ := id.(string)
	return text
}
