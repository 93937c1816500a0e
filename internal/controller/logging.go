package controller

import (
	"fmt"
	"log/slog"

	"k8s.io/apimachinery/pkg/version"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"cleat/internal/logging"
)

// StartLogging applies the logging flags, and returns a logger that shares their sink. It works once in a process.
func (f *Flags) StartLogging() (*slog.Logger, error) {
	logs.InitLogs()

	// With contextual logging, libraries call the logger directly, past klog's filter.
	gates := utilfeature.DefaultMutableFeatureGate.DeepCopy()
	if err := gates.SetFromMap(map[string]bool{string(logsapi.ContextualLogging): false}); err != nil {
		return nil, fmt.Errorf("keep tokens out of the log: %w", err)
	}
	if err := logsapi.ValidateAndApply(f.logs, gates); err != nil {
		return nil, err
	}
	klog.SetLogFilter(logFilter{})

	log := logging.New()
	if len(f.gates.ignored) > 0 {
		log.Warn("Ignoring feature gates that this program does not have", "gates", f.gates.ignored)
	}
	return log, nil
}

// logFilter keeps the bodies of Kubernetes API calls out of the log. client-go prints them from -v=8 on, and those
// of TokenReviews and TokenRequests hold bearer tokens. Capping the level would not do, since it can be raised while
// the process runs.
//
// It also rewrites the line in which the library gives its own version as if that were the program's.
type logFilter struct{}

func (logFilter) Filter(args []any) []any { return args }

func (logFilter) FilterF(format string, args []any) (string, []any) {
	if len(args) == 1 {
		if _, isVersion := args[0].(version.Info); isVersion {
			return "Built with the libraries of Kubernetes %s", []any{libraryVersion()}
		}
	}
	return format, args
}

func (logFilter) FilterS(message string, keysAndValues []any) (string, []any) {
	for i := 0; i+1 < len(keysAndValues); i += 2 {
		if keysAndValues[i] == "body" {
			keysAndValues[i+1] = "(not shown)"
		}
	}
	return message, keysAndValues
}
