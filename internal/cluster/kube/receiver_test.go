package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"cleat/internal/cluster/pki"
	"cleat/internal/localkube/child"
	"cleat/internal/localkube/kubetest"
)

// receiverInFolder runs the server's program with its paths moved into the working directory.
const receiverInFolder = `
import os, pathlib, sys
sys.dont_write_bytecode = True
sys.path.insert(0, sys.argv[1])
import receive_backup as r
here = pathlib.Path.cwd()
os.environ["PATH"] = f"{here}:{os.environ['PATH']}"
r.tempfile.tempdir = str(here)
r.PORT, r.PKI, r.DATABASE, r.DISKS = int(sys.argv[2]), here, here / "data/db", here
r.main("0123456789abcdef0123-volume")
`

// startReceiver returns a client of the API's address, the program, and its folder.
func startReceiver(t *testing.T, keys *pki.Bundle) (*Client, *child.Process, string) {
	if _, err := exec.LookPath("python3"); err != nil {
		t.Skip("this needs python3:", err)
	}
	chain, key, err := cert.GenerateSelfSignedCertKey(serverName, nil, nil)
	check(t, err)
	folder := t.TempDir()
	check(t, os.Mkdir(folder+"/etcd", 0o700))
	for name, content := range map[string]string{
		"apiserver.crt": string(chain), "apiserver.key": string(key), "etcd/ca.crt": keys.EtcdCA.Public,
		"virtio-0123456789abcdef0123": "the stored bytes",
		"mount":                       "#!/bin/sh\ncp \"$3\" \"$4/one.age\"\n",
		"umount":                      "#!/bin/sh\n",
	} {
		check(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o700))
	}

	source, err := filepath.Abs("../bootstrap")
	check(t, err)
	ports, err := child.FreePorts(1)
	check(t, err)
	command := exec.Command("python3", "-c", receiverInFolder, source, ports[0])
	command.Dir = folder
	process, err := child.Start(command, folder+"/log")
	check(t, err)
	t.Cleanup(process.Kill)

	settings := rest.TLSClientConfig{ServerName: serverName, CAData: chain}
	return &Client{Config: &rest.Config{Host: "https://127.0.0.1:" + ports[0], TLSClientConfig: settings}}, process, folder
}

func TestANewServerTakesAWholeDatabaseFromTheOperatorAlone(t *testing.T) {
	keys, err := pki.New()
	check(t, err)
	client, process, folder := startReceiver(t, keys)
	receiver, err := client.Receiver(keys)
	check(t, err)
	kubetest.Eventually(t, "the receiver", func(ctx context.Context) error {
		if !receiver.IsWaiting(ctx) {
			return errors.New(process.Log())
		}
		return nil
	})

	kubelet, err := client.Receiver(&pki.Bundle{EtcdCA: keys.CA})
	check(t, err)
	if kubelet.IsWaiting(t.Context()) {
		t.Error("a certificate of the cluster's own CA gets an answer")
	}

	var stored strings.Builder
	check(t, receiver.Fetch(t.Context(), "one.age", &stored))
	missing := receiver.Fetch(t.Context(), "two.age", io.Discard)
	if stored.String() != "the stored bytes" || missing == nil || !strings.Contains(missing.Error(), "No such file") {
		t.Errorf("the volume gives %q and %v", stored.String(), missing)
	}

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	_, _ = compressor.Write([]byte("the database"))
	check(t, compressor.Close())
	first := func(size int) *io.SectionReader {
		return io.NewSectionReader(bytes.NewReader(packed.Bytes()), 0, int64(size))
	}

	err = receiver.Store(t.Context(), first(packed.Len()-1))
	if _, statErr := os.Stat(folder + "/data/db"); err == nil || statErr == nil {
		t.Fatalf("a database that is cut short is stored: %v", err)
	}
	check(t, receiver.Store(t.Context(), first(packed.Len())))
	<-process.Done()
	if database, _ := os.ReadFile(folder + "/data/db"); string(database) != "the database" {
		t.Errorf("it has stored %q, and says %s", database, process.Log())
	}
}
