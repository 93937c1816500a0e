package volume

import "slices"

// isSettled reports whether Cinder is doing nothing with a volume. A volume in an error status is settled.
func isSettled(v Volume) bool {
	atWork := []string{
		"creating", "downloading", "uploading", "reserved", "attaching", statusDetaching, "extending", "retyping",
		"reverting", statusBackingUp, statusRestoring, statusDeleting,
	}
	return !slices.Contains(atWork, v.Status)
}

func isUsable(v Volume) bool { return v.Status == statusAvailable || v.Status == statusInUse }

// isAttachingOrDetaching reports whether an attach or a detach is under way, for whichever server.
func isAttachingOrDetaching(v Volume) bool {
	return v.Status == "reserved" || v.Status == "attaching" || v.Status == statusDetaching
}

// isAttachedTo reports whether Cinder shows an attachment to the server. Nova keeps a list of its own.
func isAttachedTo(v Volume, serverID string) bool { return slices.Contains(v.Servers(), serverID) }

// detachedFrom returns the condition for a wait until Cinder shows no attachment to the server.
func detachedFrom(serverID string) func(Volume) bool {
	return func(v Volume) bool { return !isAttachedTo(v, serverID) }
}
