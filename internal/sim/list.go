package sim

import (
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// listing describes one list call.
type listing[T any] struct {
	plural string
	id     func(*T) string
	// filter returns the test for one query parameter, whose values are alternatives.
	filter func(key string, values []string) (func(*T) bool, error)
	show   func(*T) object
	// badMarker refuses a marker that names nothing.
	badMarker func(marker string) error
	// previous says that the service also links to the page before.
	previous bool
	// linksDropFilters says that the links lose the request's filters and fields, as Octavia's do.
	linksDropFilters bool
}

// serve answers with one page of rows, which are all that the caller may see.
func (l listing[T]) serve(c *Cloud, r *call, rows []*T) (reply, error) {
	query := r.URL.Query()
	limit, err := c.pageLimit(query)
	if l.linksDropFilters && c.opts.OctaviaUnlimitedPages {
		limit, err = unlimitedPage(query)
	}
	if err != nil {
		return reply{}, err
	}
	if c.opts.Shuffle {
		rows = l.shuffled(c, rows, limit)
	}

	if marker := query.Get("marker"); marker != "" {
		i := slices.IndexFunc(rows, func(row *T) bool { return l.id(row) == marker })
		if i < 0 {
			return reply{}, l.badMarker(marker)
		}
		rows = rows[i+1:]
	}
	if !c.opts.IgnoreFilters {
		if rows, err = l.filtered(rows, query); err != nil {
			return reply{}, err
		}
	}

	rows = where(rows, func(row *T) bool { return !r.fault.omits(l.id(row)) })
	rows = rows[:min(limit, len(rows))]
	r.listing = time.Duration(len(rows)) * c.opts.Latency.PerItem
	body := object{l.plural: append([]object{}, each(rows, l.show)...)}
	if links := l.links(r, rows, limit); len(links) > 0 || l.linksDropFilters {
		body[l.plural+"_links"] = links
	}
	return okay(body)
}

func (c *Cloud) pageLimit(query url.Values) (int, error) {
	if !query.Has("limit") {
		return c.opts.PageSize, nil
	}
	limit, err := strconv.Atoi(query.Get("limit"))
	if err != nil || limit < 0 {
		return 0, refuse(http.StatusBadRequest, "Limit must be an integer 0 or greater and not '%s'", query.Get("limit"))
	}
	if limit == 0 {
		return c.opts.PageSize, nil
	}
	return min(limit, c.opts.PageSize), nil
}

// noLimit is the limit of a page that holds the whole list.
const noLimit = math.MaxInt

// unlimitedPage gives the limit of an Octavia whose maximum is negative. That takes the lesser of the maximum and a
// request's limit, and its database refuses the result.
func unlimitedPage(query url.Values) (int, error) {
	limit, err := strconv.Atoi(query.Get("limit"))
	switch {
	case query.Has("limit") && err != nil:
		return 0, refuse(http.StatusBadRequest, "Supplied pagination limit '%s' is not valid.", query.Get("limit"))
	case limit > 0:
		return 0, refuse(http.StatusInternalServerError, "You have an error in your SQL syntax")
	}
	return noLimit, nil
}

// shuffled reorders rows: anew each time if they fit in a page, else in a way that all pages share.
func (l listing[T]) shuffled(c *Cloud, rows []*T, limit int) []*T {
	rows = slices.Clone(rows)
	if len(rows) < limit {
		c.random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		return rows
	}
	rank := func(row *T) string { return string(fnvSum(l.id(row))) }
	slices.SortFunc(rows, func(a, b *T) int { return strings.Compare(rank(a), rank(b)) })
	return rows
}

func fnvSum(s string) []byte {
	hash := fnv.New64a()
	hash.Write([]byte(s))
	return hash.Sum(nil)
}

func (l listing[T]) filtered(rows []*T, query url.Values) ([]*T, error) {
	for _, key := range slices.Sorted(maps.Keys(query)) {
		if slices.Contains([]string{"limit", "marker", "fields", "sort_key", "sort_dir", "page_reverse"}, key) {
			continue
		}
		keep, err := l.filter(key, query[key])
		if err != nil {
			return nil, err
		}
		rows = where(rows, keep)
	}
	return rows, nil
}

// links returns the paging links. A full page always has a next link, even when nothing follows it.
func (l listing[T]) links(r *call, page []*T, limit int) []link {
	links, query := []link{}, r.URL.Query()
	previous := l.previous && query.Has("limit")
	if l.linksDropFilters {
		previous, query = query.Has("marker"), url.Values{"limit": {strconv.Itoa(limit)}}
	}
	if limit == noLimit {
		query.Set("limit", "None")
	}
	if limit == noLimit && len(page) > 0 {
		query.Set("marker", l.id(page[len(page)-1]))
		links = append(links, link{Rel: "next", Href: r.pageURL(query)})
	}
	if len(page) == limit {
		query.Set("limit", strconv.Itoa(limit))
		query.Set("marker", l.id(page[limit-1]))
		links = append(links, link{Rel: "next", Href: r.pageURL(query)})
	}
	if previous && len(page) > 0 {
		query.Set("marker", l.id(page[0]))
		query.Set("page_reverse", "True")
		links = append(links, link{Rel: "previous", Href: r.pageURL(query)})
	}
	return links
}

// withFields narrows what show gives to the fields that a request asks for.
func withFields[T any](r *call, show func(*T) object) func(*T) object {
	fields := r.URL.Query()["fields"]
	return func(row *T) object { return selectFields(show(row), fields) }
}

func selectFields(shown object, fields []string) object {
	if len(fields) > 0 {
		maps.DeleteFunc(shown, func(name string, _ any) bool { return !slices.Contains(fields, name) })
	}
	return shown
}

// attributeFilter tests the attribute key of a T, ignoring case as the services' database does.
// It returns nil if there is no such attribute.
func attributeFilter[T any](d *dialect, key string, values []string) func(*T) bool {
	f, ok := d.field(reflect.TypeFor[T](), strings.Replace(key, "tenant_id", "project_id", 1))
	if !ok {
		return nil
	}

	wanted := map[string]bool{}
	for _, value := range values {
		wanted[strings.ToLower(value)] = true
	}

	matches := func(value string) bool { return wanted[strings.ToLower(value)] }
	return func(row *T) bool {
		value := reflect.ValueOf(row).Elem().FieldByIndex(f.index).Interface()
		if items, ok := value.([]string); ok {
			return slices.ContainsFunc(items, matches)
		}
		return matches(fmt.Sprint(value))
	}
}

// tagFilter makes the test for one of the four tag filters, and returns nil for any other key.
func tagFilter[T any](key string, values []string, tags func(*T) []string) func(*T) bool {
	if !slices.Contains([]string{"tags", "tags-any", "not-tags", "not-tags-any"}, key) {
		return nil
	}
	wanted := strings.Split(strings.Join(values, ","), ",")
	return func(row *T) bool {
		found := len(where(wanted, func(tag string) bool { return slices.Contains(tags(row), tag) }))
		anyIsEnough := strings.HasSuffix(key, "-any")
		match := found == len(wanted) || (anyIsEnough && found > 0)
		return match != strings.HasPrefix(key, "not-")
	}
}

// everything is the filter for a parameter that a service disregards.
func everything[T any](*T) bool { return true }
