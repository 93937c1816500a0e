package sim

import "strconv"

func (c *Cloud) listSecrets(r *call) (reply, error) {
	const defaultLimit = 10
	own := c.secrets.where(func(s *Secret) bool { return s.kind == "secrets" && s.ProjectID == r.project() })
	limit, err := strconv.Atoi(r.URL.Query().Get("limit"))
	if err != nil {
		limit = defaultLimit
	}
	page := []object{}
	for _, s := range own[:min(len(own), max(limit, 1))] {
		page = append(page, object{"name": s.Name, "status": statusActive, "secret_ref": r.self + "/v1/secrets/" + s.ID})
	}
	return okay(object{"secrets": page, "total": len(own)})
}
