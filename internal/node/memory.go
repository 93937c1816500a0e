package node

import (
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const forgetAfter = time.Hour

// memory keeps one value for each Node, until it is dropped or has not been used for forgetAfter. A Node that is
// registered again under its name starts afresh. The zero memory is ready for use.
type memory[T any] struct {
	mu      sync.Mutex
	entries map[nodeKey]remembered[T]
	pruned  time.Time
}

type nodeKey struct {
	name string
	uid  types.UID
}

func keyOf(node *v1.Node) nodeKey { return nodeKey{name: node.Name, uid: node.UID} }

type remembered[T any] struct {
	value T
	used  time.Time
}

// update lets change read and alter the Node's value, and returns the result.
func (m *memory[T]) update(node *v1.Node, change func(*T)) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[nodeKey]remembered[T]{}
	}
	if time.Since(m.pruned) > forgetAfter {
		m.pruned = time.Now()
		maps.DeleteFunc(m.entries, func(_ nodeKey, entry remembered[T]) bool {
			return time.Since(entry.used) > forgetAfter
		})
	}

	key := keyOf(node)
	value := m.entries[key].value
	change(&value)
	m.entries[key] = remembered[T]{value: value, used: time.Now()}
	return value
}

func (m *memory[T]) get(node *v1.Node) T { return m.update(node, func(*T) {}) }

func (m *memory[T]) set(node *v1.Node, value T) { m.update(node, func(old *T) { *old = value }) }

func (m *memory[T]) drop(node *v1.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, keyOf(node))
}
