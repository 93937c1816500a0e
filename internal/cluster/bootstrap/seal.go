package bootstrap

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
)

// The sealed part is a tar.gz, encrypted as by `openssl enc -aes-256-ctr -pbkdf2`, followed by an HMAC-SHA256 of
// that. The openssl program has no authenticated mode, and it and Python's standard library are all that every
// cloud image has.
const (
	saltMagic  = "Salted__"
	saltSize   = 8
	iterations = 10000
	keySize    = 32
)

type sealKey []byte

func parseKey(text string) (sealKey, error) {
	key, err := hex.DecodeString(text)
	if err != nil || len(key) != keySize {
		return nil, errors.New("the key is not 64 hex digits")
	}
	return key, nil
}

func (k sealKey) sum(data []byte) []byte {
	mac := hmac.New(sha256.New, k)
	mac.Write(data)
	return mac.Sum(nil)
}

func (k sealKey) derive(purpose string) sealKey { return k.sum([]byte(purpose)) }

// crypt both encrypts and decrypts.
func (k sealKey) crypt(salt, data []byte) ([]byte, error) {
	secret, err := pbkdf2.Key(sha256.New, hex.EncodeToString(k.derive("encrypt")), salt, iterations, keySize+aes.BlockSize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(secret[:keySize])
	if err != nil {
		return nil, err
	}
	out := make([]byte, len(data))
	cipher.NewCTR(block, secret[keySize:]).XORKeyStream(out, data)
	return out, nil
}

func seal(files []file, keyText string) ([]byte, error) {
	key, err := parseKey(keyText)
	if err != nil {
		return nil, err
	}
	plain, err := pack(files)
	if err != nil {
		return nil, err
	}
	// A salt made from the content needs no randomness, and still gives each content a key stream of its own.
	salt := key.derive("salt").sum(plain)[:saltSize]
	encrypted, err := key.crypt(salt, plain)
	if err != nil {
		return nil, err
	}
	body := slices.Concat([]byte(saltMagic), salt, encrypted)
	return append(body, key.derive("authenticate").sum(body)...), nil
}

func unseal(sealed []byte, keyText string) (map[string]string, error) {
	key, err := parseKey(keyText)
	if err != nil {
		return nil, err
	}
	start, end := len(saltMagic)+saltSize, len(sealed)-sha256.Size
	if end < start || !hmac.Equal(sealed[end:], key.derive("authenticate").sum(sealed[:end])) {
		return nil, errors.New("the key does not open the user-data")
	}
	plain, err := key.crypt(sealed[len(saltMagic):start], sealed[start:end])
	if err != nil {
		return nil, err
	}
	return unpack(plain)
}

func pack(files []file) ([]byte, error) {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, f := range files {
		header := &tar.Header{Typeflag: tar.TypeReg, Name: f.path, Mode: f.mode, Size: int64(len(f.content))}
		if err := archive.WriteHeader(header); err != nil {
			return nil, fmt.Errorf("pack the file %q: %w", f.path, err)
		}
		if _, err := io.WriteString(archive, f.content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return compress(out.Bytes()), err
}

func unpack(packed []byte) (map[string]string, error) {
	plain, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	archive := tar.NewReader(plain)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(archive)
		if err != nil {
			return nil, err
		}
		files[header.Name] = string(content)
	}
}

func compress(data []byte) []byte {
	var out bytes.Buffer
	// The level is valid and a buffer takes every write, so nothing here can fail.
	w, _ := gzip.NewWriterLevel(&out, gzip.BestCompression)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}
