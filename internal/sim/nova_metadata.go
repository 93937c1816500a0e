package sim

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
)

const mostMetadataItems = 128

var metadataKey = regexp.MustCompile(`^[a-zA-Z0-9_:. -]{1,255}$`)

func checkMetadata(metadata map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if !metadataKey.MatchString(key) {
			return invalidField("metadata", key, "'"+key+"' does not match any of the regexes: '^[a-zA-Z0-9-_:. ]{1,255}$'")
		}
		if err := checkLength(key, metadata[key], 0, 255); err != nil {
			return err
		}
	}
	if len(metadata) > mostMetadataItems {
		return refuse(http.StatusForbidden, "Maximum number of metadata items exceeds %d", mostMetadataItems)
	}
	return nil
}

func (c *Cloud) metadataRoutes(s *service) {
	const path = " /v2.1/servers/{id}/metadata"
	s.handle("GET"+path, c.onServer(func(_ *call, server *Server) (reply, error) {
		return okay(object{"metadata": merged(server.Metadata, nil)})
	}))
	s.handle("POST"+path, c.onServer(func(r *call, server *Server) (reply, error) {
		return server.writeMetadata(r, server.Metadata)
	}))
	s.handle("PUT"+path, c.onServer(func(r *call, server *Server) (reply, error) { return server.writeMetadata(r, nil) }))
	s.handle("GET"+path+"/{key}", c.onMetadataItem(func(server *Server, key string) (reply, error) {
		return okay(object{"meta": object{key: server.Metadata[key]}})
	}))
	s.handle("PUT"+path+"/{key}", c.onServer(func(r *call, server *Server) (reply, error) {
		item, _ := unwrap[map[string]string](r, "meta")
		if _, ok := item[r.PathValue("key")]; !ok || len(item) != 1 {
			return reply{}, refuse(http.StatusBadRequest, "Request body and URI mismatch")
		}
		err := server.setMetadata("update metadata", merged(server.Metadata, item))
		return reply{status: http.StatusOK, body: object{"meta": item}}, err
	}))

	s.handle("DELETE"+path+"/{key}", c.onMetadataItem(func(server *Server, key string) (reply, error) {
		rest := maps.Clone(server.Metadata)
		delete(rest, key)
		return reply{status: http.StatusNoContent}, server.setMetadata("delete metadata", rest)
	}))
}

func (c *Cloud) onMetadataItem(h func(server *Server, key string) (reply, error)) handler {
	return c.onServer(func(r *call, server *Server) (reply, error) {
		if _, ok := server.Metadata[r.PathValue("key")]; !ok {
			return reply{}, refuse(http.StatusNotFound, "Metadata item was not found")
		}
		return h(server, r.PathValue("key"))
	})
}

// writeMetadata sets the items of a request beside those to keep.
func (s *Server) writeMetadata(r *call, keep map[string]string) (reply, error) {
	items, ok := unwrap[map[string]string](r, "metadata")
	if !ok {
		return reply{}, invalidField("metadata", string(r.body), "It is not an object of strings")
	}
	all := merged(keep, items)
	return reply{status: http.StatusOK, body: object{"metadata": all}}, s.setMetadata("update metadata", all)
}

// setMetadata is refused while a server builds, and in ERROR.
func (s *Server) setMetadata(action string, metadata map[string]string) error {
	if err := checkMetadata(metadata); err != nil {
		return err
	}
	if !slices.Contains([]string{statusActive, "PAUSED", "SUSPENDED", "SHUTOFF"}, s.Status) {
		return s.wrongState(action)
	}
	s.Metadata = metadata
	return nil
}
