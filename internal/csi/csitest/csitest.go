// Package csitest runs csi-sanity, the conformance suite of CSI, in the same way against the simulator and a real cloud.
package csitest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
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

// driverVariable hands the Driver to the process that runs the suite.
const driverVariable = "CLEAT_SANITY_DRIVER"

// Sanity runs the suite against the driver that start returns. It fails if a spec is skipped for any reason but a
// capability that the page guide lists as absent.
//
// Ginkgo runs only once in a process, and ends one that was given -parallel or -count. So the calling test, which
// must do nothing else, is run again in a child, and there start is not called.
func Sanity(t *testing.T, guide string, start func() Driver) {
	t.Helper()
	if text := os.Getenv(driverVariable); text != "" {
		var d Driver
		if err := json.Unmarshal([]byte(text), &d); err != nil {
			t.Fatal(err)
		}
		runSuite(t, d, guide)
		return
	}
	text, err := json.Marshal(start())
	if err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$") //nolint:gosec // It is this program.
	child.Env, child.Stdout, child.Stderr = append(os.Environ(), driverVariable+"="+string(text)), t.Output(), t.Output()
	if err := child.Run(); err != nil {
		t.Errorf("csi-sanity: %v", err)
	}
}

func runSuite(t *testing.T, d Driver, guide string) {
	t.Helper()
	config := sanity.NewTestConfig()
	config.Address, config.ControllerAddress = d.Node, d.Controller
	config.TargetPath, config.StagingPath = filepath.Join(d.Dir, "target"), filepath.Join(d.Dir, "staging")
	config.TestVolumeSize, config.IdempotentCount, config.IDGen, config.TestNodeVolumeAttachLimit = 1<<30, 2, uuids{}, true
	config.TestVolumeParameters = map[string]string{"availability": d.Zone}
	config.TestVolumeMutableParameters = map[string]string{"type": "fast"}
	defer sanity.GinkgoTest(&config).Finalize()

	absent, ends := absentCapabilities(t, guide), map[string]int{}
	ginkgo.ReportAfterEach(func(report ginkgo.SpecReport) {
		ends[report.State.String()]++
		if report.State != types.SpecStateSkipped {
			return
		}
		if capability := capabilityOf(report.Failure.Message); capability == "" || !strings.Contains(absent, "`"+capability+"`") {
			t.Errorf("%q was skipped with %q, which %s does not account for", report.FullText(), report.Failure.Message, guide)
		}
	})
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)
	if t.Log("specs:", ends); ends[types.SpecStatePassed.String()] == 0 {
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
