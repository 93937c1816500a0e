package openstack

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"cleat/internal/config"
	"cleat/internal/fault"
)

// trialTimeout keeps a replacement that points at a silent host from delaying its report.
const trialTimeout = 15 * time.Second

// verifyReplacement logs in with a changed credential, and checks that it reaches every service that the one in use
// does.
func (r *tokenRenewer) verifyReplacement(ctx context.Context, global config.Global, files pemFiles) (*session, error) {
	if bytes.Count(files.ca, []byte("-----BEGIN ")) > bytes.Count(files.ca, []byte("-----END ")) {
		// The login cannot show this: the part that is missing may be the CA of another service.
		return nil, fault.Errorf("%s ends in the middle of a certificate", describeCABundle(global)).
			WithSetting(settingCAFile)
	}
	cred, err := r.newCredential(global, files)
	if err != nil {
		return nil, err
	}
	defer cred.http.CloseIdleConnections()

	loginCtx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	next, err := r.loginToSameProject(loginCtx, cred)
	if err != nil {
		return nil, err
	}

	inUse := r.current.Load()
	for _, service := range Services() {
		_, before := inUse.endpoints(service)
		if _, after := next.endpoints(service); before == nil && after != nil {
			return nil, after
		}
	}

	// The failure of the first service is reported, not the one that comes first, so that a repeated try reads the same.
	services := catalogServices()
	failures := make([]error, len(services))
	var trials sync.WaitGroup
	for i, service := range services {
		trials.Go(func() { failures[i] = r.tryService(ctx, service, inUse, next) })
	}
	trials.Wait()
	return next, cmp.Or(failures...)
}

// tryService finds what a login cannot: an endpoint that is out of reach, a missing CA of another service, a lost
// role, or narrower access rules. It repeats the service's last read, or makes a small one if only the URL is new.
func (r *tokenRenewer) tryService(ctx context.Context, service Service, inUse, next *session) error {
	stored, wasRead := r.lastReads.Load(service)
	read, _ := stored.(request)
	moved := !slices.Equal(endpointURLs(inUse, service), endpointURLs(next, service))
	if !wasRead {
		small, ok := service.probeRequest()
		if !ok || !moved {
			return nil
		}
		read = small
	}

	failure := r.tryRead(ctx, next, read)
	if failure == nil {
		return nil
	}
	oldFailure := r.tryRead(ctx, inUse, read)
	silent := Is(failure, Unavailable) || errors.Is(failure, context.DeadlineExceeded)
	oldAnswers := oldFailure == nil || Is(oldFailure, NotFound) || Is(oldFailure, Denied)
	wasInUse := oldAnswers || wasRead
	switch {
	case moved && silent && wasInUse:
		// If the old URL is silent too, the new one is still unproved, and is tried again later.
		setting := next.endpointSetting(service)
		return fault.Errorf("it logs in, but cannot reach the %s service at its new URL: %w", service, failure).
			WithSetting(setting).WithFix("check %s and auth-url", setting)
	case oldFailure == nil, silent && oldAnswers:
		return fmt.Errorf("it logs in, but fails where the previous one works: %w", failure)
	}
	return nil // a read that fails with the credential in use too says nothing against the replacement
}

// tryRead has a time limit of its own, so that a read which hangs does not use up the time of the next.
func (r *tokenRenewer) tryRead(ctx context.Context, s *session, read request) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	_, err := r.sendToService(ctx, s, read)
	return err
}

// endpointURLs is empty for a service that the session's catalog lacks.
func endpointURLs(s *session, service Service) []string {
	endpoints, _ := s.endpoints(service)
	var urls []string
	for _, endpoint := range endpoints {
		urls = append(urls, endpoint.URL)
	}
	return urls
}
