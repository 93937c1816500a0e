//go:build e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
)

// uuids makes IDs of the form that Nova and Cinder use.
type uuids struct{ sanity.DefaultIDGenerator }

func (uuids) GenerateUniqueValidVolumeID() string { return newUUID() }
func (uuids) GenerateUniqueValidNodeID() string   { return newUUID() }

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func TestVolumeSanity(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	machine := l.bootServers("machine")[0]
	s := startStorage(l)
	n := startNodePlugin(startGuest(t, machine))

	config := sanity.NewTestConfig()
	config.Address, config.ControllerAddress = "unix://"+n.socket, "unix://"+s.socket
	config.TargetPath, config.StagingPath = filepath.Join(n.dir, "target"), filepath.Join(n.dir, "staging")
	config.TestVolumeSize, config.IdempotentCount, config.IDGen = oneGiB, 2, uuids{}
	config.TestVolumeParameters = map[string]string{"availability": labZone}
	config.TestVolumeMutableParameters = map[string]string{"type": "fast"}

	defer sanity.GinkgoTest(&config).Finalize()
	ginkgo.ReportAfterEach(func(report ginkgo.SpecReport) {
		t.Log(report.State, report.RunTime, report.FullText(), report.Failure.Message)
		_ = types.SpecStateSkipped
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)
}
