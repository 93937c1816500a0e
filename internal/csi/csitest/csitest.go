// Package csitest runs csi-sanity, the conformance suite of CSI, in one way against the simulator and a real cloud.
package csitest

import (
	"encoding/json"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
)

// AttachLimit is a section for the driver's configuration, which keeps the test of a full node short.
const AttachLimit = "[BlockStorage]\nnode-volume-attach-limit=2\n"

// Driver is a running driver.
type Driver struct {
	// Controller and Node are gRPC targets.
	Controller, Node string
	// Dir is an empty folder, at the same path for the test and the node service.
	Dir string
	// Zone is that of the node's server.
	Zone string
}

// uuids makes IDs of the form that Nova and Cinder use, so that the calls about missing things reach the cloud.
type uuids struct{ sanity.DefaultIDGenerator }

func (uuids) GenerateUniqueValidVolumeID() string { return uuid.NewString() }
func (uuids) GenerateUniqueValidNodeID() string   { return uuid.NewString() }

// jobVariable hands a job to the process that runs the suite.
const jobVariable = "CLEAT_SANITY_JOB"

// job is one of several parts of the suite, with the driver to run it against.
type job struct {
	Driver      Driver
	Part, Parts int
}

// includes assigns each spec to exactly one part.
func (j job) includes(specText string) bool {
	hash := int64(crc32.ChecksumIEEE([]byte(specText)))
	return hash%int64(j.Parts) == int64(j.Part)
}

// Sanity runs the suite against the driver that start returns. It fails if a spec is skipped for any reason but a
// capability that the page guide lists as absent.
//
// Ginkgo runs only once in a process, and ends one that was given -parallel or -count. So the calling test, which
// must do nothing else, is run again in a child, and there start is not called.
func Sanity(t *testing.T, guide string, start func() Driver) {
	t.Helper()
	SanityInParts(t, guide, 1, start)
}

// SanityInParts is Sanity in several children at once, which is faster because the specs mostly wait. Some specs count
// all volumes, so each call of start must return a driver with a cloud of its own.
func SanityInParts(t *testing.T, guide string, parts int, start func() Driver) {
	t.Helper()
	if text := os.Getenv(jobVariable); text != "" {
		var j job
		if err := json.Unmarshal([]byte(text), &j); err != nil {
			t.Fatal(err)
		}
		runSuite(t, j, guide)
		return
	}

	var children sync.WaitGroup
	defer children.Wait()
	for part := range parts {
		driver := start()
		children.Go(func() { runChild(t, job{Driver: driver, Part: part, Parts: parts}) })
	}
}

// runChild runs the calling test again, in a process that has the job.
func runChild(t *testing.T, j job) {
	text, err := json.Marshal(j)
	if err != nil {
		t.Error(err)
		return
	}

	args := []string{"-test.v", "-test.run=^" + t.Name() + "$"}
	child := exec.CommandContext(t.Context(), os.Args[0], args...) //nolint:gosec // It is this program.
	child.Env = append(os.Environ(), jobVariable+"="+string(text))
	output, err := child.CombinedOutput()
	t.Logf("part %d of %d:\n%s", j.Part+1, j.Parts, output)
	if err != nil {
		t.Errorf("csi-sanity: %v", err)
	}
}

func runSuite(t *testing.T, j job, guide string) {
	t.Helper()
	d := j.Driver
	config := sanity.NewTestConfig()
	config.Address, config.ControllerAddress = d.Node, d.Controller
	config.TargetPath, config.StagingPath = filepath.Join(d.Dir, "target"), filepath.Join(d.Dir, "staging")
	config.TestVolumeSize = 1 << 30
	config.IdempotentCount = 2
	config.IDGen = uuids{}
	config.TestNodeVolumeAttachLimit = true
	config.TestVolumeParameters = map[string]string{"availability": d.Zone}
	config.TestVolumeMutableParameters = map[string]string{"type": "fast"}
	suiteContext := sanity.GinkgoTest(&config)
	defer suiteContext.Finalize()

	ginkgo.BeforeEach(func() {
		if !j.includes(ginkgo.CurrentSpecReport().FullText()) {
			ginkgo.Skip("it belongs to another part")
		}
	})

	absent := absentCapabilities(t, guide)
	ends := map[string]int{}
	ginkgo.ReportAfterEach(func(report ginkgo.SpecReport) {
		if !j.includes(report.FullText()) {
			return
		}
		ends[report.State.String()]++
		if report.State != types.SpecStateSkipped {
			return
		}
		reason := report.Failure.Message
		capability := capabilityOf(reason)
		if capability == "" || !strings.Contains(absent, "`"+capability+"`") {
			t.Errorf("%q was skipped with %q, which %s does not account for", report.FullText(), reason, guide)
		}
	})

	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)

	t.Log("specs:", ends)
	if ends[types.SpecStatePassed.String()] == 0 {
		t.Error("no spec passed")
	}
}

func absentCapabilities(t *testing.T, guide string) string {
	t.Helper()
	text, err := os.ReadFile(guide) //nolint:gosec // The test names the page.
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(text), "\n## Absent capabilities\n")
	section, _, _ = strings.Cut(section, "\n## ")
	return section
}

// capabilityOf names the capability for lack of which csi-sanity gave a reason to skip.
func capabilityOf(reason string) string {
	return map[string]string{
		"ControllerPublishVolume.readonly field not supported":      "PUBLISH_READONLY",
		"GroupControllerService not supported":                      "GROUP_CONTROLLER_SERVICE",
		"NodeGetStorageHealth not supported":                        "GET_STORAGE_HEALTH",
		"SNAPSHOT_ACCESSIBILITY_CONSTRAINTS not supported":          "SNAPSHOT_ACCESSIBILITY_CONSTRAINTS",
		"Service does not have single node multi writer capability": "SINGLE_NODE_MULTI_WRITER",
	}[reason]
}
