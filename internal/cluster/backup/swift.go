package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

const (
	// partSize keeps each request short, and the writer's memory small.
	partSize           = 4 << 20
	descriptionObject  = "backup.json"
	maxDescriptionSize = 4 << 10
)

// ContainerName returns the name of a cluster's container. mark is the cluster's name with its ID.
func ContainerName(mark string) string { return mark + "-backups" }

// Swift is a container that has, for each backup, the objects NAME/000001 and so on, and NAME/backup.json.
type Swift struct {
	Cloud     *openstack.Client
	Container string
}

func (s Swift) String() string { return "Swift container " + s.Container }

func partName(b Backup, number int) string { return fmt.Sprintf("%s/%06d", b.Name, number) }

func descriptionName(b Backup) string { return b.Name + "/" + descriptionObject }

// objects lists the container. One that does not exist is empty.
func (s Swift) objects(ctx context.Context) ([]string, error) {
	names, err := s.Cloud.ObjectNames(ctx, s.Container, "")
	if openstack.Is(err, openstack.NotFound) {
		return nil, nil
	}
	return names, err
}

// List implements Store.
func (s Swift) List(ctx context.Context) (backups []Backup, err error) {
	objects, err := s.objects(ctx)
	for _, object := range objects {
		name, isDescription := strings.CutSuffix(object, "/"+descriptionObject)
		if b, ok := ParseName(name); ok && isDescription {
			backups = append(backups, b)
		}
	}
	sortNewestFirst(backups)
	return backups, err
}

// Describe implements Store.
func (s Swift) Describe(ctx context.Context, b Backup) (Backup, error) {
	text, err := s.Cloud.Object(ctx, s.Container, descriptionName(b), maxDescriptionSize)
	if openstack.Is(err, openstack.NotFound) {
		return b, fmt.Errorf("backup %s: %w: %w", b.Name, ErrGone, err)
	}
	if err != nil {
		return b, err
	}
	return b.described(text)
}

// Write implements Store.
func (s Swift) Write(ctx context.Context, b Backup, data io.Reader) error {
	if err := s.Cloud.CreateContainer(ctx, s.Container); err != nil {
		return err
	}

	for number := 1; ; number++ {
		part, err := io.ReadAll(io.LimitReader(data, partSize))
		if err != nil {
			return err
		}
		if len(part) == 0 {
			return s.put(ctx, descriptionName(b), b.description())
		}
		if err := s.put(ctx, partName(b, number), part); err != nil {
			return err
		}
		b.Size += int64(len(part))
	}
}

func (s Swift) put(ctx context.Context, name string, data []byte) error {
	return s.Cloud.PutObject(ctx, openstack.NewObject{Container: s.Container, Name: name, Data: data})
}

// Read writes the stored bytes of a backup that Describe has completed.
func (s Swift) Read(ctx context.Context, b Backup, out io.Writer) error {
	for number := 1; int64(number-1)*partSize < b.Size; number++ {
		part, err := s.Cloud.Object(ctx, s.Container, partName(b, number), partSize)
		if err != nil {
			return err
		}
		if _, err := out.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// Delete implements Store.
func (s Swift) Delete(ctx context.Context, match func(b Backup, isWhole bool) bool) error {
	objects, err := s.objects(ctx)
	if err != nil {
		return err
	}

	// A description sorts after its parts. Going backwards, no backup is ever listed without all of its data.
	slices.Sort(objects)
	matches := map[string]bool{}
	for _, object := range slices.Backward(objects) {
		name, _, _ := strings.Cut(object, "/")
		b, ok := ParseName(name)
		if !ok {
			continue
		}
		if _, decided := matches[name]; !decided {
			matches[name], err = s.decide(ctx, b, slices.Contains(objects, descriptionName(b)), match)
		}
		if err == nil && matches[name] {
			err = s.Cloud.DeleteObject(ctx, s.Container, object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// decide asks match about a backup. A listing may lag, so one without a description in it is looked up before it
// counts as unfinished.
func (s Swift) decide(ctx context.Context, b Backup, isListedWhole bool, match func(Backup, bool) bool) (bool, error) {
	if isListedWhole {
		return match(b, true), nil
	}
	_, err := s.Describe(ctx, b)
	if err != nil && !errors.Is(err, ErrGone) {
		return false, err
	}
	return match(b, err == nil), nil
}

// Remove deletes the container, if there is one. It fails if that holds an object which is no part of a backup, or
// without withBackups a whole backup.
func (s Swift) Remove(ctx context.Context, withBackups bool) error {
	if _, err := s.Cloud.Container(ctx, s.Container); err != nil {
		if openstack.Is(err, openstack.NotFound) {
			return nil
		}
		return err
	}
	if err := s.Delete(ctx, func(_ Backup, isWhole bool) bool { return withBackups || !isWhole }); err != nil {
		return err
	}
	return s.Cloud.DeleteContainer(ctx, s.Container)
}
