// Package database turns a snapshot of etcd into the database file with which a new etcd of one member starts.
//
// etcd's own tool for this, etcdutl, is missing from some of Kubernetes' images of etcd. So this package makes the
// changes to the file, and leaves the write-ahead log to etcd: finding none, it founds a cluster from its flags, in the
// format of its own version.
package database

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"
)

// leastRevisionGap is what etcd's manual suggests for Kubernetes.
const leastRevisionGap = 1_000_000_000

// prepare checks the snapshot in a file, and changes it in place.
func prepare(snapshot *os.File, now time.Time) error {
	if err := stripChecksum(snapshot); err != nil {
		return err
	}

	// The file has no name to open, and bbolt closes the one that it is given.
	duplicate := func(string, int, os.FileMode) (*os.File, error) {
		descriptor, err := syscall.Dup(int(snapshot.Fd()))           //nolint:gosec // a descriptor fits
		return os.NewFile(uintptr(descriptor), snapshot.Name()), err //nolint:gosec // and so it does again
	}
	db, err := bbolt.Open(snapshot.Name(), 0o600, &bbolt.Options{OpenFile: duplicate})
	if err != nil {
		return fmt.Errorf("open the snapshot: %w", err)
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		if err := forgetCluster(tx); err != nil {
			return err
		}
		return raiseRevision(tx, now)
	})
	closeErr := db.Close()
	return errors.Join(err, closeErr)
}

// stripChecksum verifies and removes the SHA-256 sum with which etcd ends a snapshot.
func stripChecksum(snapshot *os.File) error {
	content := whole(snapshot)
	size, hash := max(content.Size()-sha256.Size, 0), sha256.New()
	if _, err := io.CopyN(hash, content, size); err != nil {
		return err
	}
	checksum, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	if !bytes.Equal(checksum, hash.Sum(nil)) {
		return errors.New("the snapshot does not match etcd's checksum")
	}
	return snapshot.Truncate(size)
}

// forgetCluster removes the former members with their alarms, and the position in their log. The new member's log
// starts at 1, and etcd would skip each entry up to that position as applied already.
func forgetCluster(tx *bbolt.Tx) error {
	for _, name := range []string{"members", "members_removed", "alarm"} {
		if err := tx.DeleteBucket([]byte(name)); err != nil && !errors.Is(err, bbolterrors.ErrBucketNotFound) {
			return err
		}
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}

	meta := tx.Bucket([]byte("meta"))
	if meta == nil {
		return errors.New("the snapshot is not one of etcd 3")
	}
	for _, key := range []string{"consistent_index", "term"} {
		if err := meta.Put([]byte(key), make([]byte, 8)); err != nil {
			return err
		}
	}
	return nil
}

// raiseRevision moves etcd's revision past any that a client has seen, and has all earlier ones compacted. Every watch
// then ends, and the kubelets and controllers list again. Otherwise they would keep objects that the backup lacks.
// The revision follows the clock, so that it also passes those of a cluster that was restored before.
func raiseRevision(tx *bbolt.Tx, now time.Time) error {
	keys := tx.Bucket([]byte("key"))
	if keys == nil {
		return errors.New("the snapshot is not one of etcd 3")
	}
	last, _ := keys.Cursor().Last()
	if len(last) < 8 {
		return errors.New("the snapshot holds no key")
	}

	// A key of this bucket is a revision, an underscore and a number within the revision.
	revision := max(binary.BigEndian.Uint64(last)+leastRevisionGap, uint64(now.UnixMicro())) //nolint:gosec // after 1970
	key := binary.BigEndian.AppendUint64(nil, revision)
	key = binary.BigEndian.AppendUint64(append(key, '_'), 0)
	if err := keys.Put(key, []byte{}); err != nil {
		return err
	}
	return tx.Bucket([]byte("meta")).Put([]byte("scheduledCompactRev"), key)
}
