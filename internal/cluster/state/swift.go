package state

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// swift is a store in an object container. Swift has no compare-and-swap, so its lock is advisory.
type swift struct {
	cloud             func(context.Context) (*openstack.Client, error)
	container, prefix string
}

func (s *swift) object(name string) string { return path.Join(s.prefix, name) }

func (s *swift) read(ctx context.Context, name string) ([]byte, error) {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return nil, err
	}
	data, err := cloud.Object(ctx, s.container, s.object(name), maxFileSize)
	switch {
	case openstack.Is(err, openstack.NotFound):
		return nil, fs.ErrNotExist
	case errors.Is(err, openstack.ErrObjectTooLarge):
		return nil, errTooLarge
	}
	return data, err
}

// readState takes a file for missing only if Swift denies it twice and the container's listing lacks it too.
func (s *swift) readState(ctx context.Context, cluster string) (files, error) {
	found := files{}
	readRest := func(ctx context.Context) (bool, error) {
		err := readPresent(ctx, s, cluster, found)
		// Only a sealed state must have an identity file. A plain one may have been stored without it.
		sealed, _ := parseSealed(found[recordFile])
		lacksIdentity := sealed != nil && !found.has(identityFile)
		return found.has(specFile) && found.has(recordFile) && found.has(secretsFile) && !lacksIdentity, err
	}
	stillListed := func(ctx context.Context) (string, error) {
		names, err := s.list(ctx)
		for _, file := range stateFiles() {
			if !found.has(file) && slices.Contains(names, cluster+"/"+file) {
				return file, err
			}
		}
		return "", err
	}

	verdict, err := inventory.Absence(ctx, readRest, nil)
	if verdict.Gone {
		verdict, err = inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
			return inventory.Absence(ctx, readRest, stillListed)
		})
	}
	if err == nil && verdict.Doubt != "" {
		err = fault.Errorf("%s: Swift lists this object but denies that it exists", verdict.Doubt).
			WithFix("try again later, and if that lasts, tell the cloud's operator")
	}
	return found, err
}

func (s *swift) create(ctx context.Context, name string, data []byte) error {
	err := s.put(ctx, openstack.NewObject{Name: name, Data: data, Exclusive: true})
	if !openstack.Is(err, openstack.Conflict) {
		return err
	}

	// A write whose answer was lost conflicts with its own repetition.
	stored, readErr := s.read(ctx, name)
	if readErr == nil && bytes.Equal(stored, data) {
		return nil
	}
	return fault.Errorf("it exists, though Swift has just denied that, so it is left as it is (%w)", err).
		WithFix(fixRunAgain)
}

func (s *swift) write(ctx context.Context, name string, data []byte) error {
	return s.put(ctx, openstack.NewObject{Name: name, Data: data})
}

func (s *swift) put(ctx context.Context, object openstack.NewObject) error {
	object.Container, object.Name = s.container, s.object(object.Name)
	return s.retryWrite(ctx, func(cloud *openstack.Client) error { return cloud.PutObject(ctx, object) })
}

// remove returns once a read agrees. A delete may be denied for what exists, and in a container with versioning it
// may bring back the version before.
func (s *swift) remove(ctx context.Context, name string) error {
	if err := s.sendDelete(ctx, name); err != nil {
		return err
	}

	verdict, err := inventory.AwaitVerdict(ctx, func(ctx context.Context) (inventory.Verdict, error) {
		_, err := s.read(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			return inventory.Verdict{Gone: true}, nil
		}
		return inventory.Verdict{Doubt: "Swift still serves it"}, err
	})
	if err == nil && !verdict.Gone {
		return fault.Errorf("%s after its deletion", verdict.Doubt).
			WithFix("run this command again, with the container's versioning off if it has any")
	}
	return err
}

func (s *swift) sendDelete(ctx context.Context, name string) error {
	return s.retryWrite(ctx, func(cloud *openstack.Client) error {
		return cloud.DeleteObject(ctx, s.container, s.object(name))
	})
}

// retryWrite sends a write up to four times while its outcome is unknown, and returns the error of the last attempt.
// Each of this store's writes is safe to repeat.
func (s *swift) retryWrite(ctx context.Context, write func(*openstack.Client) error) error {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return err
	}

	lastErr := context.Cause(ctx) // the result if ctx has ended before the first attempt
	backoff := wait.Backoff{Duration: time.Second, Factor: 2, Steps: 4}
	waitErr := wait.ExponentialBackoffWithContext(ctx, backoff, func(context.Context) (bool, error) {
		lastErr = write(cloud)
		return !openstack.IsUncertain(lastErr), nil
	})
	return cmp.Or(lastErr, waitErr)
}

func (s *swift) list(ctx context.Context) ([]string, error) {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimPrefix(s.prefix+"/", "/")
	names, err := cloud.ObjectNames(ctx, s.container, prefix)
	if openstack.Is(err, openstack.NotFound) {
		return nil, nil
	}
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], prefix)
	}
	return names, err
}

// prepare makes the container, or checks that the one that exists is not public.
func (s *swift) prepare(ctx context.Context) error {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return err
	}
	container, err := cloud.Container(ctx, s.container)
	if openstack.Is(err, openstack.NotFound) {
		container, err = s.createContainer(ctx, cloud)
	}
	if err != nil {
		return err
	}

	for reader := range strings.SplitSeq(container.Readers, ",") {
		reader = strings.TrimSpace(reader)
		anyReferrer := strings.HasPrefix(reader, ".r:") && !strings.HasPrefix(reader, ".r:-")
		if reader == "*:*" || anyReferrer {
			return fault.Errorf("anyone can read container %s (its read ACL is %q), and it would hold the cluster's keys",
				s.container, container.Readers).WithFix(`use another, or make it private with "swift post --read-acl ''"`)
		}
	}
	return nil
}

// createContainer creates the container and reads it back. If it existed and Swift had wrongly denied that, it keeps
// its access list, which the caller must check.
func (s *swift) createContainer(
	ctx context.Context, cloud *openstack.Client,
) (container openstack.Container, err error) {
	err = s.retryWrite(ctx, func(cloud *openstack.Client) error { return cloud.CreateContainer(ctx, s.container) })
	if err != nil {
		return container, err
	}
	err = inventory.AwaitCreated(ctx, "container "+s.container, func(ctx context.Context) (shown bool, err error) {
		container, err = cloud.Container(ctx, s.container)
		return err == nil, err
	})
	return container, err
}

func (s *swift) checkReplacesInPlace(ctx context.Context) error {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return err
	}
	container, err := cloud.Container(ctx, s.container)
	if err != nil || container.Versioning == "" {
		return err
	}
	return fault.Errorf("container %s keeps the old versions of its objects (%s), so the plain files would stay readable",
		s.container, container.Versioning,
	).WithFix("turn its versioning off, delete the old versions of this cluster's files, and run this command again; " +
		"versioning can then be turned back on")
}

func (s *swift) account(ctx context.Context) (string, error) {
	cloud, err := s.cloud(ctx)
	if err != nil {
		return "", err
	}
	return cloud.ObjectAccount()
}
