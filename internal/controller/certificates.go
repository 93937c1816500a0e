package controller

import (
	"context"
	"fmt"

	"k8s.io/client-go/kubernetes"
	"k8s.io/component-base/metrics/legacyregistry"

	"cleat/internal/controller/certificates"
)

// startCertificates starts the controller of --manage-certificates. The library has no name and no service account for
// it, so --controllers does not apply, and it acts under the process's own identity.
func (m *manager) startCertificates(ctx context.Context) error {
	kube, err := kubernetes.NewForConfig(m.stock.Kubeconfig)
	if err != nil {
		return fmt.Errorf("set up its Kubernetes client: %w", err)
	}
	built, err := certificates.New(ctx, certificates.Options{
		Kube:      kube,
		Config:    m.stock.Kubeconfig,
		Informers: m.stock.SharedInformers,
		Cloud:     m.cloud,
		Region:    m.settings.Global.Region,
		Log:       m.log,
		Registry:  legacyregistry.Registerer(),
	})
	if err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() == nil {
		m.running.Go(func() { built.Run(ctx) })
	}
	return nil
}
