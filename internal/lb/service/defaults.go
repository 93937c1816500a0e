package service

import (
	corev1 "k8s.io/api/core/v1"

	"cleat/internal/config"
	"cleat/internal/lb/model"
)

// Defaults returns the placement, address and choice of Nodes that the cluster's settings give a Service without
// annotations. The other front ends start from it, so that a setting means the same for all.
func Defaults(settings *config.Config) *model.LoadBalancer {
	r := plainReader(settings)
	r.readNodeChoice()
	r.readPlacement()
	r.readAddress()
	return r.want
}

// DefaultPool returns a pool with the algorithm and the monitor that the cluster's settings ask for.
func DefaultPool(settings *config.Config) model.Pool {
	r := plainReader(settings)
	return model.Pool{Algorithm: r.algorithm(), Monitor: r.values.monitor}
}

func plainReader(settings *config.Config) *reader {
	return &reader{
		service:  &corev1.Service{},
		settings: settings,
		values:   defaultValues(settings.LoadBalancer),
		want:     &model.LoadBalancer{},
	}
}
