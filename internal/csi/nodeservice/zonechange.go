package nodeservice

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

const (
	zoneFile        = "cleat-zone.json"
	zoneFileVersion = 1
)

// zoneNote is the stored form of what this node last reported.
type zoneNote struct {
	Version  int    `json:"version"`
	ServerID string `json:"serverID"`
	Zone     string `json:"zone"`
	// Previous is the zone before the last change. It stays set, because
	// only the kubelet knows whether the Node's label was corrected.
	Previous *string `json:"previous,omitempty"`
}

// logZone logs the zone that the driver reports, and warns if it has changed. The kubelet refuses to register a driver
// whose topology differs from the Node's labels. The driver is never told of that, and may not change a Node.
func (s *Service) logZone(serverID, zone string) {
	remedy := fmt.Sprintf("kubectl label node NODE --overwrite %s=%s", zoneKey, zone)
	previous, err := s.noteZone(serverID, zone)
	if err != nil {
		s.opts.Log.Warn("Could not note the zone", "error", err)
	}

	if previous == nil {
		s.opts.Log.Info("Reported this server's zone; "+
			"if the kubelet answers with a topology value collision, correct the Node's label",
			"server", serverID, "zone", zone, "remedy", remedy)
		return
	}
	s.opts.Log.Warn("This server has moved to another zone; "+
		"the kubelet refuses the driver for as long as the Node's label names the old one",
		"server", serverID, "zone", zone, "previousZone", *previous, "remedy", remedy)
}

// noteZone stores the zone, and returns the one this server had before, if any.
func (s *Service) noteZone(serverID, zone string) (*string, error) {
	if s.opts.StateDir == "" {
		return nil, nil
	}
	path := filepath.Join(s.opts.StateDir, zoneFile)
	note := zoneNote{Version: zoneFileVersion, ServerID: serverID, Zone: zone}
	old := readZoneNote(path)
	if old.Version == zoneFileVersion && old.ServerID == serverID {
		if old.Zone == zone {
			return old.Previous, nil
		}
		note.Previous = &old.Zone
	}

	text, err := json.Marshal(note)
	if err != nil {
		return note.Previous, err
	}
	return note.Previous, os.WriteFile(path, text, 0o600)
}

// readZoneNote returns the zero value for a missing or damaged note, since only a warning depends on it.
func readZoneNote(path string) zoneNote {
	text, err := os.ReadFile(path) //nolint:gosec // The path is a setting.
	if err != nil {
		return zoneNote{}
	}
	var note zoneNote
	if err := json.Unmarshal(text, &note); err != nil {
		return zoneNote{}
	}
	return note
}
