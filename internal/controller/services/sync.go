package services

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/clip"
	"cleat/internal/controller/reconcile"
	"cleat/internal/fault"
	"cleat/internal/lb"
	lbservice "cleat/internal/lb/service"
)

// maxLoggedError is in bytes. It is more than an Event holds, so that the log has the faults that the Event leaves out.
const maxLoggedError = 4096

// sync runs one pass for a Service, and reports its outcome.
func (c *Controller) sync(ctx context.Context, key string) (recheckIn time.Duration, err error) {
	m := c.recall(key)
	service := c.lookUp(key)

	var result lb.Result
	switch {
	case m.isGone(service):
		// It went without waiting for its finalizer. A new Service of the same name gets its own pass afterwards.
		service = m.served
		result, err = c.remove(ctx, m, service)
		if err == nil {
			c.queue.Add(key)
		}
	case service == nil:
	case Wanted(service) && !isRemoving(service):
		result, err = c.ensure(ctx, m, service)
	case Unwanted(service) || isRemoving(service) || m.served != nil:
		result, err = c.retire(ctx, m, service)
		if err == nil && Wanted(service) { // it has asked for a load balancer again meanwhile
			c.queue.Add(key)
		}
	}

	switch {
	case ctx.Err() != nil:
	case reconcile.IsStale(err):
		c.announce(m, service, result.Notices) // they tell of what was done in the cloud, and the next pass will not
	default:
		c.report(m, service, result, err)
		if err == nil && m.served == nil {
			c.forget(key)
		}
	}
	return result.RecheckIn, err
}

func (c *Controller) report(m *memory, service *corev1.Service, result lb.Result, err error) {
	if failing := err != nil; failing != m.failing {
		m.failing = failing
		c.metrics.countFailing(failing)
	}
	c.announce(m, service, result.Notices)
	if err == nil {
		return
	}

	m.converged = nil
	message := strings.ReplaceAll(err.Error(), "\n", "; ")
	c.log.Error("Could not sync the load balancer of a Service",
		"service", keyOf(service), "err", clip.Middle(message, maxLoggedError))

	allowed := m.history.AllowFailure()
	if allowed {
		c.events.Record(service, reconcile.Event{
			Warning: true,
			Reason:  "SyncLoadBalancerFailed",
			Message: "Error syncing load balancer: " + message,
		})
	}
}

// announce records an Event for each notice that is due.
func (c *Controller) announce(m *memory, service *corev1.Service, notices []lb.Notice) {
	var events []reconcile.Event
	for _, notice := range notices {
		event := reconcile.Event{Warning: !notice.Routine(), Reason: notice.Reason, Message: notice.Message}
		events = append(events, event)
	}
	for _, event := range m.history.TakeDue(events, m.failing) {
		c.notices.Record(service, event)
	}
}

// tell records the progress of a pass, in the words of Kubernetes' own Service controller.
func (c *Controller) tell(service *corev1.Service, reason, message string) {
	c.events.Record(service, reconcile.Event{Reason: reason, Message: message})
}

// ensure gives a Service its finalizer, its load balancer and its status, in that order.
func (c *Controller) ensure(ctx context.Context, m *memory, service *corev1.Service) (result lb.Result, err error) {
	edited := !sameRequest(m.converged, service)
	operation := "loadbalancer_update"
	if edited {
		operation = "loadbalancer_ensure"
	}
	defer func(start time.Time) { c.metrics.observe(operation, start, err) }(time.Now())
	if edited && !m.failing { // a retry would only use up the Service's allowance of Events
		c.tell(service, "EnsuringLoadBalancer", "Ensuring load balancer")
	}

	service, err = c.write(ctx, service, addFinalizer)
	if err != nil {
		return result, err
	}
	m.served = service

	request := c.builder.Build(service, c.nodes.Current())
	result, ensureErr := c.manager.Ensure(ctx, request.Model)
	service, err = c.write(ctx, service, func(s *corev1.Service) {
		request.Publish(s, result.LoadBalancerID, result.Status)
	})
	if err != nil {
		return result, errors.Join(err, ensureErr)
	}
	m.served = service
	if former := request.Model.Record.Address; service.Annotations[lbservice.AddressAnnotation] != former.String() {
		c.enqueueWaitingFor(former, service)
	}

	if ensureErr != nil && result.Observation == nil {
		result.Observation = c.observeAfterFailure(ctx, m, service)
	}
	c.diagnose(ctx, m, service, &result)
	if ensureErr != nil {
		return result, ensureErr
	}
	if !hasAddress(service) {
		return result, fault.Errorf("load balancer %s shows no address yet", result.LoadBalancerID).
			WithFix("if that lasts, ask the cloud's operator")
	}

	m.converged = service
	switch {
	case edited:
		c.tell(service, "EnsuredLoadBalancer", "Ensured load balancer")
	case result.Changed:
		c.tell(service, "UpdatedLoadBalancer", "Updated load balancer")
	}
	return result, nil
}

func addFinalizer(service *corev1.Service) {
	if !hasFinalizer(service) {
		service.Finalizers = append(service.Finalizers, finalizer)
	}
}

// retire removes the resources of a Service that still exists, and then its finalizer.
func (c *Controller) retire(ctx context.Context, m *memory, service *corev1.Service) (result lb.Result, err error) {
	if service.DeletionTimestamp == nil {
		service, err = c.write(ctx, service, func(s *corev1.Service) {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, removingAnnotation, string(s.UID))
		})
		if err != nil {
			return result, err
		}
	}

	result, err = c.remove(ctx, m, service)
	if err != nil {
		return result, err
	}

	_, err = c.write(ctx, service, func(s *corev1.Service) {
		s.Finalizers = slices.DeleteFunc(s.Finalizers, func(name string) bool { return name == finalizer })
		delete(s.Annotations, removingAnnotation)
		lbservice.Withdraw(s, result.WasGuest)
	})
	return result, err
}

// remove takes a Service's resources out of the cloud.
func (c *Controller) remove(ctx context.Context, m *memory, service *corev1.Service) (result lb.Result, err error) {
	defer func(start time.Time) { c.metrics.observe("loadbalancer_delete", start, err) }(time.Now())
	isRetry := m.failing && m.converged == nil
	if !isRetry {
		c.tell(service, "DeletingLoadBalancer", "Deleting load balancer")
	}

	request := c.builder.Build(service, c.nodes.Current())
	result, err = c.manager.Delete(ctx, request.Model)
	if err != nil {
		return result, err
	}
	c.enqueueWaitingFor(request.Model.Record.Address, service)

	m.served, m.converged = nil, nil
	if !result.LeftBehind() {
		c.tell(service, "DeletedLoadBalancer", "Deleted load balancer")
	}
	return result, nil
}
