package volume

import (
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// HealthProblem is something that Cinder's status says is wrong with a volume.
type HealthProblem struct {
	// Inaccessible is false if the volume's data can still be reached.
	Inaccessible bool
	// Reason is one word in CamelCase.
	Reason string
	// Err describes the problem and carries its fix.
	Err error
}

// Diagnose returns what Cinder's status says is wrong with a volume. found is false for a healthy volume.
func Diagnose(v Volume) (problem HealthProblem, found bool) {
	byStatus := map[string]HealthProblem{
		statusError:                {Inaccessible: true, Reason: "VolumeError"},
		statusRestoreFailed:        {Inaccessible: true, Reason: "RestoreFailed"},
		"error_deleting":           {Inaccessible: true, Reason: "DeleteFailed"},
		"error_extending":          {Reason: "ExpandFailed"},
		"error_backing-up":         {Reason: "BackupFailed"},
		openstack.VolumeStatusLost: {Reason: "StatusLost"},
		"maintenance":              {Reason: "Maintenance"},
	}

	problem, found = byStatus[v.Status]
	if found {
		problem.Err = fault.Errorf("Cinder has volume %s in status %s", v.ID, v.Status).WithFix(adminFix)
	}
	return problem, found
}
