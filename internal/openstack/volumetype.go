package openstack

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
)

// VolumeType is a Cinder volume type.
type VolumeType struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// ExtraSpecs is nil if the cloud shows none to this user.
	ExtraSpecs map[string]string `json:"extra_specs"`
}

// VolumeTypes returns the types that the project may use.
func (c *Client) VolumeTypes(ctx context.Context) ([]VolumeType, error) {
	types := resource[VolumeType]{
		service: Cinder, path: []string{"types"}, key: "volume_type", noun: "volume type", metric: "volume_type",
	}
	return types.list(ctx, c, url.Values{"is_public": {"None"}}, nil) // without it an administrator sees no private type
}

// ZoneNames returns the sorted availability zones of Nova or Cinder, including those that are down.
func (c *Client) ZoneNames(ctx context.Context, service Service) ([]string, error) {
	type zone struct {
		Name string `json:"zoneName"`
	}
	zones, err := resource[zone]{
		service: service, path: []string{"os-availability-zone"}, listKey: "availabilityZoneInfo",
		noun: "availability zone", metric: "availability_zone",
	}.list(ctx, c, nil, nil)
	var names []string
	for _, z := range zones {
		names = append(names, z.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// VolumeQuota is one of Cinder's quotas. A negative limit is none.
type VolumeQuota struct {
	Limit    int64 `json:"limit"`
	InUse    int64 `json:"in_use"`
	Reserved int64 `json:"reserved"`
}

// VolumeQuotas returns the project's quotas by Cinder's names, such as "gigabytes" and "volumes_fast".
func (c *Client) VolumeQuotas(ctx context.Context) (map[string]VolumeQuota, error) {
	sets := resource[map[string]json.RawMessage]{
		service: Cinder, path: []string{"os-quota-sets"}, key: "quota_set",
		noun: "the quota of project", metric: "volume_quota",
	}
	req := sets.request(http.MethodGet, "get", c.ProjectID())
	req.query = url.Values{"usage": {"true"}}
	set, err := sets.one(ctx, c, req)
	if err != nil {
		return nil, err
	}
	delete(set, "id")
	quotas := map[string]VolumeQuota{}
	for name, raw := range set {
		var quota VolumeQuota
		if err := json.Unmarshal(raw, &quota); err != nil {
			return nil, unreadable(req, err)
		}
		quotas[name] = quota
	}
	return quotas, nil
}
