package database

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"cleat/internal/fault"
)

// File is a gzipped database on this machine's disk. It and the files on the way to it have no names, so the cluster's
// data stays nowhere even if the process is killed.
type File struct{ packed *os.File }

// NewFile returns an empty File.
func NewFile() (*File, error) {
	packed, err := unnamedFile()
	return &File{packed: packed}, err
}

func unnamedFile() (*os.File, error) {
	file, err := os.CreateTemp("", "cleat-restore-")
	if err != nil {
		return nil, fault.Errorf("make a file for the backup: %w", err).WithFix("set TMPDIR")
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Load fills the file from a backup. fetch must write the stored bytes, and decrypt must turn them into the snapshot.
func (f *File) Load(
	fetch func(stored io.Writer) error, decrypt func(snapshot io.Writer, stored io.Reader) error,
) error {
	stored, err := unnamedFile()
	if err != nil {
		return err
	}
	defer stored.Close()
	snapshot, err := unnamedFile()
	if err != nil {
		return err
	}
	defer snapshot.Close()

	if err := fetch(stored); err != nil {
		return err
	}
	if err := decrypt(snapshot, whole(stored)); err != nil {
		return err
	}
	if err := prepare(snapshot, time.Now()); err != nil {
		return err
	}

	compressed, _ := gzip.NewWriterLevel(f.packed, gzip.BestSpeed) // the level is valid
	if _, err := io.Copy(compressed, whole(snapshot)); err != nil {
		return fmt.Errorf("compress the database: %w", err)
	}
	return compressed.Close()
}

// Packed returns what Load has made, from its start.
func (f *File) Packed() *io.SectionReader { return whole(f.packed) }

// Close frees the file's space.
func (f *File) Close() error { return f.packed.Close() }

// whole reads a file from its start, wherever its own position is.
func whole(file *os.File) *io.SectionReader {
	size, _ := file.Seek(0, io.SeekEnd) // an open regular file can seek
	return io.NewSectionReader(file, 0, size)
}
