package inventory

import "golang.org/x/sync/errgroup"

// eachLimit is high because callers that run together share their reads, so more of them make fewer requests.
const eachLimit = 256

// Each runs a function for many items at once, and returns the results in the items' order.
func Each[T, R any](items []T, run func(T) R) []R {
	results := make([]R, len(items))
	var group errgroup.Group
	group.SetLimit(eachLimit)
	for i, item := range items {
		group.Go(func() error {
			results[i] = run(item)
			return nil
		})
	}
	_ = group.Wait() // failures are in the results
	return results
}
