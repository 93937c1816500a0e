package services

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/lb"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// maxLoggedError is in bytes. It is more than an Event holds, so that the log shows the faults that the Event leaves out.
const maxLoggedError = 4096

// process runs one pass for a Service and schedules the next.
func (c *Controller) process(ctx context.Context, key string) {
	m, service := c.recall(key), c.lookUp(key)
	var result lb.Result
	var err error
	switch {
	case m.served != nil && (service == nil || service.UID != m.served.UID):
		service = m.served
		if result, err = c.remove(ctx, m, service); err == nil {
			c.queue.Add(key) // for a new Service of the same name
		}
	case Wanted(service) && !isRemoving(service):
		result, err = c.ensure(ctx, m, service)
	case service != nil && (Unwanted(service) || m.served != nil || isRemoving(service)):
		if result, err = c.retire(ctx, m, service); err == nil && Wanted(service) {
			c.queue.Add(key)
		}
	}
	if ctx.Err() != nil {
		return
	}
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) { // the Service has changed, and its new version decides
		c.announce(m, service, result.Notices) // they tell of what was done in the cloud, and the next pass will not
		c.queue.AddAfter(key, gatherDelay)
		return
	}
	c.report(m, service, result, err)
	if err != nil {
		if c.queue.AddRateLimited(key); isOutage(err) {
			c.queue.AddAfter(key, outageRetry)
		}
	} else if c.queue.Forget(key); m.served == nil {
		c.forget(key)
	}
	if result.RecheckIn > 0 {
		c.queue.AddAfter(key, result.RecheckIn)
	}
}

// isOutage leaves out the status 500, with which Octavia also answers some bad requests.
func isOutage(err error) bool {
	if errors.Is(err, openstack.ErrNoService) { // the service may enter the catalog at any time
		return true
	}
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && (failure.Kind == openstack.Throttled || failure.Kind == openstack.Unavailable && failure.Status != http.StatusInternalServerError)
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
	c.log.Error("Could not sync the load balancer of a Service", "service", keyOf(service), "err", spec.Shorten(message, maxLoggedError))
	if m.failures.TryAccept() {
		c.events.Event(service, corev1.EventTypeWarning, "SyncLoadBalancerFailed", spec.Shorten("Error syncing load balancer: "+message, spec.MaxMessage))
	}
}

// announce records an Event for each notice that is due.
func (c *Controller) announce(m *memory, service *corev1.Service, notices []lb.Notice) {
	for _, notice := range m.news(notices) {
		eventType := corev1.EventTypeWarning
		if notice.Routine() {
			eventType = corev1.EventTypeNormal
		}
		c.notices.Event(service, eventType, notice.Reason, spec.Shorten(notice.Message, spec.MaxMessage))
	}
}

func (c *Controller) ensure(ctx context.Context, m *memory, service *corev1.Service) (result lb.Result, err error) {
	operation := "loadbalancer_update"
	edited := !sameRequest(m.converged, service)
	if edited {
		operation = "loadbalancer_ensure"
		if !m.failing { // a retry would only use up the Service's allowance of Events
			c.events.Event(service, corev1.EventTypeNormal, "EnsuringLoadBalancer", "Ensuring load balancer")
		}
	}
	defer func(start time.Time) { c.metrics.observe(operation, start, err) }(time.Now())

	service, err = c.write(ctx, service, func(s *corev1.Service) {
		if !slices.Contains(s.Finalizers, finalizer) {
			s.Finalizers = append(s.Finalizers, finalizer)
		}
	})
	if err != nil {
		return result, err
	}
	m.served = service
	result, syncErr := c.manager.Ensure(ctx, service, c.currentNodes())
	if service, err = c.write(ctx, service, result.Publish); err != nil {
		return result, errors.Join(err, syncErr)
	}
	m.served = service
	if syncErr != nil && result.Observation == nil {
		result.Observation = c.observeAfterFailure(ctx, m, service)
	}
	c.diagnose(ctx, m, service, &result)
	if syncErr != nil {
		return result, syncErr
	}
	if len(service.Status.LoadBalancer.Ingress) == 0 {
		return result, fmt.Errorf("load balancer %s shows no address yet: if that lasts, ask the cloud's operator", result.LoadBalancerID)
	}

	m.converged = service
	if edited {
		c.events.Event(service, corev1.EventTypeNormal, "EnsuredLoadBalancer", "Ensured load balancer")
	} else if result.Changed {
		c.events.Event(service, corev1.EventTypeNormal, "UpdatedLoadBalancer", "Updated load balancer")
	}
	return result, nil
}

// remove takes a Service's resources out of the cloud.
func (c *Controller) remove(ctx context.Context, m *memory, service *corev1.Service) (result lb.Result, err error) {
	defer func(start time.Time) { c.metrics.observe("loadbalancer_delete", start, err) }(time.Now())
	if !m.failing || m.converged != nil {
		c.events.Event(service, corev1.EventTypeNormal, "DeletingLoadBalancer", "Deleting load balancer")
	}
	if result, err = c.manager.Delete(ctx, service, c.currentNodes()); err != nil {
		return result, err
	}
	m.served, m.converged = nil, nil
	if !result.LeftBehind() {
		c.events.Event(service, corev1.EventTypeNormal, "DeletedLoadBalancer", "Deleted load balancer")
	}
	return result, nil
}

// retire removes the resources of a Service that still exists, and lets it go.
func (c *Controller) retire(ctx context.Context, m *memory, service *corev1.Service) (result lb.Result, err error) {
	if service.DeletionTimestamp == nil {
		service, err = c.write(ctx, service, func(s *corev1.Service) {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, removingAnnotation, string(s.UID))
		})
		if err != nil {
			return result, err
		}
	}
	if result, err = c.remove(ctx, m, service); err != nil {
		return result, err
	}
	_, err = c.write(ctx, service, func(s *corev1.Service) {
		s.Finalizers = slices.DeleteFunc(s.Finalizers, func(name string) bool { return name == finalizer })
		delete(s.Annotations, removingAnnotation)
		result.Withdraw(s)
	})
	return result, err
}
