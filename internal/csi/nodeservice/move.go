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
	// Previous stays set, because only the kubelet knows whether the Node's label was corrected.
	Previous *string `json:"previous,omitempty"`
}

// reportMove explains a change of zone. The kubelet refuses to register a driver whose topology
// differs from the Node's labels, and the driver is never told, nor may it change a Node.
func (s *Service) reportMove(serverID, zone string) {
	remedy := fmt.Sprintf("kubectl label node NODE --overwrite %s=%s", zoneKey, zone)
	previous, err := s.noteZone(serverID, zone)
	if err != nil {
		s.opts.Log.Warn("Could not note the zone", "error", err)
	}
	if previous == nil {
		s.opts.Log.Info("Reported this server's zone; if the kubelet answers with a topology value collision, correct the Node's label",
			"server", serverID, "zone", zone, "remedy", remedy)
		return
	}
	s.opts.Log.Warn("This server has moved to another zone; the kubelet refuses the driver for as long as the Node's label names the old one",
		"server", serverID, "zone", zone, "previousZone", *previous, "remedy", remedy)
}

// noteZone stores the zone, and returns the one this server had before, if any.
func (s *Service) noteZone(serverID, zone string) (*string, error) {
	if s.opts.StateDir == "" {
		return nil, nil
	}
	path := filepath.Join(s.opts.StateDir, zoneFile)
	note := zoneNote{Version: zoneFileVersion, ServerID: serverID, Zone: zone}
	if old := readZoneNote(path); old.Version == zoneFileVersion && old.ServerID == serverID {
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

// readZoneNote returns the zero value for a missing or damaged note, which costs no more than a hint.
func readZoneNote(path string) zoneNote {
	var note zoneNote
	if text, err := os.ReadFile(path); err != nil || json.Unmarshal(text, &note) != nil { //nolint:gosec // The path is a setting.
		return zoneNote{}
	}
	return note
}
