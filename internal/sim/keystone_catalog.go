package sim

import (
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
)

// CatalogEntry is one service in the catalog.
type CatalogEntry struct {
	ID        string     `json:"id"`
	Type      string     `json:"type"`
	Name      string     `json:"name"`
	Endpoints []Endpoint `json:"endpoints"`
}

// Endpoint is one URL of a service. In the URL, $(project_id)s stands for the token's project.
type Endpoint struct {
	ID        string `json:"id"`
	Interface string `json:"interface"`
	Region    string `json:"region,omitempty"`
	RegionID  string `json:"region_id,omitempty"`
	URL       string `json:"url"`
}

// Without is a value for Options.Catalog that leaves services out of the catalog.
func Without(services ...Service) func([]CatalogEntry) []CatalogEntry {
	return func(usual []CatalogEntry) []CatalogEntry {
		return where(usual, func(e CatalogEntry) bool { return !slices.Contains(services, Service(e.Type)) })
	}
}

func (c *Cloud) catalog(base, projectID string) []CatalogEntry {
	var entries []CatalogEntry
	for _, s := range c.services {
		entry := CatalogEntry{ID: hex.EncodeToString(fnvSum(s.project)), Type: string(s.name), Name: s.project}
		for _, kind := range []string{"public", "internal", "admin"} {
			entry.Endpoints = append(entry.Endpoints, Endpoint{
				ID: hex.EncodeToString(fnvSum(s.project + kind)), Interface: kind,
				Region: c.opts.Region, RegionID: c.opts.Region, URL: base + "/" + string(s.name) + s.endpoint,
			})
		}
		entries = append(entries, entry)
	}

	if c.opts.Catalog != nil {
		entries = c.opts.Catalog(entries)
	}
	entries = append([]CatalogEntry{}, clone(entries)...)
	for _, entry := range entries {
		for i, e := range entry.Endpoints {
			entry.Endpoints[i].URL = strings.ReplaceAll(e.URL, "$(project_id)s", projectID)
		}
	}
	return entries
}

func (c *Cloud) showCatalog(r *call) (reply, error) {
	if r.project() == "" {
		return reply{}, refuse(http.StatusForbidden, "A project-scoped token is required to produce a service catalog.")
	}
	return okay(object{"catalog": c.catalog(r.base, r.project()), "links": object{"self": r.self + r.URL.Path}})
}
