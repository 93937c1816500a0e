package volume

import (
	"maps"
	"sync"
)

// knownNames remembers what this process has created or returned to a caller under each name, until that is proved to
// be gone. A list that omits it is then no reason to create it again. The zero value is empty.
type knownNames struct {
	mu     sync.Mutex
	byName map[string]knownResource
}

type knownResource struct {
	id string
	// returned is set once a caller has been given the ID, and may have put data there.
	returned bool
}

func (k *knownNames) add(name string, resource knownResource) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byName == nil {
		k.byName = map[string]knownResource{}
	}
	k.byName[name] = resource
}

// get returns the zero value for an unknown name.
func (k *knownNames) get(name string) knownResource {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.byName[name]
}

// returnedIDs returns the IDs that callers were given.
func (k *knownNames) returnedIDs() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	var ids []string
	for _, resource := range k.byName {
		if resource.returned {
			ids = append(ids, resource.id)
		}
	}
	return ids
}

func (k *knownNames) forget(id string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.byName, func(_ string, resource knownResource) bool { return sameID(resource.id, id) })
}
