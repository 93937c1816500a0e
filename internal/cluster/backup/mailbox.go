package backup

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
)

// mailboxName is that of a ConfigMap in kube-system.
const mailboxName = "cleat-backup"

// Mailbox is a ConfigMap in which cleat's commands ask the cluster's writer for a backup, and the writer reports.
type Mailbox struct {
	// Request is random, and is new for each backup that is asked for.
	Request string
	Reason  Reason
	// Answered is the last Request that the writer has dealt with.
	Answered string
	// Backup names the backup that was taken for it, and is empty if that has failed.
	Backup string
	// Failure says why the last backup has failed, whether it was asked for or scheduled.
	Failure string
}

// HasOpenRequest reports whether a backup has been asked for and not tried yet.
func (m Mailbox) HasOpenRequest() bool { return m.Request != m.Answered && m.Reason.IsKnown() }

func mailboxOf(stored *corev1.ConfigMap) Mailbox {
	data := stored.Data
	return Mailbox{
		Request:  data["request"],
		Reason:   Reason(data["reason"]),
		Answered: data["answered"],
		Backup:   data["backup"],
		Failure:  data["failure"],
	}
}

func (m Mailbox) data() map[string]string {
	return map[string]string{
		"version":  "1",
		"request":  m.Request,
		"reason":   string(m.Reason),
		"answered": m.Answered,
		"backup":   m.Backup,
		"failure":  m.Failure,
	}
}

// ReadMailbox returns the zero value if there is none yet.
func ReadMailbox(ctx context.Context, client kubernetes.Interface) (Mailbox, error) {
	stored, err := client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, mailboxName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Mailbox{}, nil
	}
	if err != nil {
		return Mailbox{}, fmt.Errorf("read ConfigMap %s/%s: %w", metav1.NamespaceSystem, mailboxName, err)
	}
	return mailboxOf(stored), nil
}

// ChangeMailbox writes the mailbox if a change makes a difference, and creates it if need be.
func ChangeMailbox(ctx context.Context, client kubernetes.Interface, change func(*Mailbox)) error {
	configMaps := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

	err := retry.OnError(retry.DefaultBackoff, lostRace, func() error {
		stored, err := configMaps.Get(ctx, mailboxName, metav1.GetOptions{})
		isNew := apierrors.IsNotFound(err)
		if isNew {
			stored, err = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: mailboxName}}, nil
		}
		if err != nil {
			return err
		}

		before := mailboxOf(stored)
		after := before
		change(&after)
		stored.Data = after.data()
		switch {
		case after == before:
		case isNew:
			_, err = configMaps.Create(ctx, stored, metav1.CreateOptions{})
		default:
			_, err = configMaps.Update(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("write ConfigMap %s/%s: %w", metav1.NamespaceSystem, mailboxName, err)
	}
	return nil
}
