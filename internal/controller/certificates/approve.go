package certificates

import (
	"context"
	"errors"
	"fmt"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cleat/internal/controller/reconcile"
	"cleat/internal/expiry/apicert"
	"cleat/internal/fault"
	"cleat/internal/node"
	"cleat/internal/node/serving"
	"cleat/internal/openstack"
)

// ReasonPending is that of the Event on a Node whose kubelet's request is not approved.
const ReasonPending = "ServingCertificatePending"

// refusalError is a decision against a request, as opposed to a failure to come to one.
type refusalError struct{ error }

// pass answers the waiting requests of one Node.
func (a *approver) pass(ctx context.Context, nodeName string) (time.Duration, error) {
	requests := a.waiting(nodeName)
	requester, _ := a.nodes.Get(nodeName) // fails only if there is none; one that registers later is queued then
	if len(requests) == 0 || requester == nil {
		a.forget(nodeName)
		return 0, nil
	}

	err := a.answer(ctx, requester, requests)
	switch {
	case err == nil:
		a.forget(nodeName)
	case ctx.Err() == nil && !reconcile.IsStale(err):
		a.report(requester, err)
	}
	return 0, err
}

// answer approves the requests that are proved. It returns the refusal of the newest other one, unless a later request
// has taken its place.
func (a *approver) answer(
	ctx context.Context, requester *corev1.Node, requests []*certv1.CertificateSigningRequest,
) error {
	facts, err := a.observe(ctx, requester)
	if err != nil {
		return err
	}

	var refusal error
	var refusedCreation time.Time
	for _, request := range requests {
		if err := decide(request, facts); err != nil {
			refusal, refusedCreation = refusalError{err}, request.CreationTimestamp.Time
			continue
		}
		if err := a.approve(ctx, request, facts); err != nil {
			return err
		}
		if request.CreationTimestamp.After(refusedCreation) {
			refusal = nil
		}
	}
	return refusal
}

func decide(request *certv1.CertificateSigningRequest, facts serving.Facts) error {
	claim, err := serving.Parse(request)
	if err != nil {
		return err
	}
	return serving.Decide(claim, facts)
}

func (a *approver) observe(ctx context.Context, requester *corev1.Node) (serving.Facts, error) {
	facts := serving.Facts{NodeName: requester.Name}
	var err error
	facts.Server, err = a.findServer(ctx, requester)
	if err != nil {
		return facts, err
	}

	interfaces, err := a.interfaces.Get(ctx, facts.Server.ID)
	if err != nil && !errors.Is(err, openstack.ErrNoService) {
		return facts, fmt.Errorf("read the ports of server %s: %w", facts.Server.ID, err)
	}
	facts.Interfaces = interfaces[facts.Server.ID]

	facts.APICertificate, err = apicert.Shown(ctx, a.Config)
	if err != nil {
		return facts, fmt.Errorf("read the API's names from its certificate: %w", err)
	}
	apiServers, err := listAPIServers(ctx, a.Kube)
	if err != nil {
		return facts, err
	}
	for _, server := range apiServers {
		facts.APIServers = append(facts.APIServers, server.Addr())
	}

	facts.Nodes, err = a.nodes.List(labels.Everything())
	return facts, err
}

func (a *approver) findServer(ctx context.Context, requester *corev1.Node) (openstack.Server, error) {
	server, err := a.servers.Find(ctx, requester)
	switch {
	case errors.Is(err, node.ErrLeftAlone):
		return server, fault.Wrap(err).WithFix("check the request yourself, and run kubectl certificate approve")
	case openstack.Is(err, openstack.NotFound):
		return server, fault.Errorf("find the server of the provider ID %s: %w", requester.Spec.ProviderID, err).
			WithFix("correct the kubelet's --provider-id, and delete the Node so that it registers again")
	case err != nil:
		return server, fmt.Errorf("find the Node's server: %w", err)
	}
	return server, nil
}

func (a *approver) approve(ctx context.Context, request *certv1.CertificateSigningRequest, facts serving.Facts) error {
	approved := request.DeepCopy()
	approved.Status.Conditions = append(approved.Status.Conditions, certv1.CertificateSigningRequestCondition{
		Type:    certv1.CertificateApproved,
		Status:  corev1.ConditionTrue,
		Reason:  "ConfirmedByNova",
		Message: "Every name and address belongs to the server " + facts.Server.ID + ".",
	})

	client := a.Kube.CertificatesV1().CertificateSigningRequests()
	_, err := client.UpdateApproval(ctx, approved.Name, approved, metav1.UpdateOptions{})
	if err != nil {
		return fault.Errorf("approve the request %s: %w", request.Name, err).
			WithFix("if that lasts, have cleat doctor check the controller's rights")
	}
	a.Log.Info("Approved a kubelet's serving certificate",
		"node", facts.NodeName, "request", request.Name, "server", facts.Server.ID)
	return nil
}

// report tells a Node once why its request waits. Failures count as one cause, since each has another request ID.
func (a *approver) report(requester *corev1.Node, cause error) {
	event := reconcile.Event{
		Warning: true,
		Reason:  ReasonPending,
		Message: "The kubelet's serving certificate is not approved: " + cause.Error(),
	}
	identity := event
	if _, isRefusal := errors.AsType[refusalError](cause); !isRefusal {
		identity.Message = ""
	}

	due := a.historyOf(requester.Name).TakeDue([]reconcile.Event{identity}, true)
	if len(due) > 0 {
		a.Log.Warn("A kubelet's serving certificate is not approved", "node", requester.Name, "err", cause)
		a.events.Record(requester, event)
	}
}

func (a *approver) historyOf(nodeName string) *reconcile.History {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.told[nodeName] == nil {
		a.told[nodeName] = reconcile.NewHistory()
	}
	return a.told[nodeName]
}

func (a *approver) forget(nodeName string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.told, nodeName)
}
