package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"
	"k8s.io/klog/v2"
	"mvdan.cc/sh/v3/syntax"

	"cleat/internal/checkup"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// clusterOverrides let a test run the cluster commands in simulated time. The real program has the zero value.
type clusterOverrides struct {
	// transport replaces the network between cleat and the cloud.
	transport http.RoundTripper
	// workFactor lowers the cost of sealing a state; see state.Options.
	workFactor int
}

// target is what every cluster command starts from: a store, a name, and a login that is made when first needed.
type target struct {
	cmd            *cobra.Command
	overrides      clusterOverrides
	name, location string
	source         *config.Source
	// deletes and clusterID are set by allowLostRecord.
	deletes   bool
	clusterID string

	store    *state.Store
	settings *config.Config
	login    sync.Once
	cloud    *openstack.Client
	loginErr error
}

// newTarget adds the flags that all cluster commands have.
func newTarget(cmd *cobra.Command, overrides clusterOverrides) *target {
	t := &target{cmd: cmd, overrides: overrides}
	t.source = addCloudFlags(cmd.Flags())
	cmd.Flags().Lookup("cloud-config").Usage = "A cloud.conf, clouds.yaml or openrc `file`. " +
		"Without it: the OS_* variables, or else the file that was named when the cluster was created."
	cmd.Flags().StringVar(&t.name, "name", "", "The cluster's `name`. Without it: KOPS_CLUSTER_NAME.")
	cmd.Flags().StringVar(&t.location, "state", "",
		"Where clusters are kept: a `folder`, or swift://CONTAINER[/PREFIX]. Without it: KOPS_STATE_STORE, or ~/.kops.yaml.")
	cmd.Annotations = map[string]string{takesKopsFlags: ""}
	if cmd.Args == nil {
		cmd.Args = oneName
	}
	return t
}

func oneName(cmd *cobra.Command, args []string) error {
	if len(args) > 1 {
		return usagef("%s takes one name, but got %q", cmd.CommandPath(), args)
	}
	return nil
}

// chooseName takes the name from the argument, the flag or the environment. It may leave it empty.
func (t *target) chooseName(args []string) error {
	// An unset shell variable must not turn the command on another cluster or cloud.
	if err := refuseEmpty(t.cmd, "name", "state", "cloud-config", "os-cloud"); err != nil {
		return err
	}
	if len(args) == 0 {
		t.name = cmp.Or(t.name, os.Getenv("KOPS_CLUSTER_NAME"))
		return nil
	}

	// The value of --admin is optional, so in "--admin 2h" the duration is parsed as an argument.
	_, durationErr := time.ParseDuration(args[0])
	if durationErr == nil && t.cmd.Flags().Changed("admin") && t.name != args[0] {
		return usagef("write --admin=%s, with the equals sign", args[0])
	}

	contradictsFlag := t.name != "" && t.name != args[0]
	if args[0] == "" || contradictsFlag {
		return usagef("the argument names the cluster %q, and --name %q", args[0], t.name).withFix("give one name")
	}
	t.name = args[0]
	return nil
}

// needName is chooseName for a command that cannot do without a name.
func (t *target) needName(args []string) error {
	if err := t.chooseName(args); err != nil {
		return err
	}
	if t.name == "" {
		return usagef("no cluster is named").withFix("use --name, or set KOPS_CLUSTER_NAME")
	}
	return nil
}

// withStore opens the store for the time of a call.
func (t *target) withStore(do func(context.Context) error) error {
	if err := t.openStore(); err != nil {
		return err
	}
	klog.SetLogger(klog.Logger{}) // client-go's lines would break into the progress

	ctx := t.cmd.Context()
	err := do(ctx)
	if t.cloud != nil {
		t.cloud.Close()
	}
	// A request long after the login can still fail over one of its settings, such as the region.
	if t.cloud != nil && !errors.As(err, new(clusterCredentialError)) {
		err = checkup.RespellError(t.settings, err)
	}

	interrupted := err != nil && ctx.Err() != nil
	if interrupted && t.cmd.Flag("yes") != nil {
		return fault.Errorf("interrupted").WithFix("the same command continues from here")
	}
	return err
}

func (t *target) openStore() error {
	location, err := t.storeLocation()
	if err != nil {
		return err
	}

	options, err := t.sealingOptions()
	if err != nil {
		return err
	}

	options.Cloud = t.connect
	options.Holder = state.Holder{Command: t.cmd.CommandPath(), PID: os.Getpid()}
	options.Holder.Host, _ = os.Hostname() // it only helps people to find the run
	if account, err := user.Current(); err == nil {
		options.Holder.User = account.Username
	}

	t.store, err = state.Open(expandHome(location), options)
	if err != nil {
		return usageError{err}
	}
	return nil
}

// storeLocation takes the location from --state, the environment or kops' settings, in that order.
func (t *target) storeLocation() (string, error) {
	if location := cmp.Or(t.location, os.Getenv("KOPS_STATE_STORE")); location != "" {
		return location, nil
	}

	location, err := kopsStore()
	if err == nil && location == "" {
		return "", usagef("no state store is named").
			withFix("use --state with a folder or swift://CONTAINER, or set KOPS_STATE_STORE")
	}
	return location, err
}

// withCluster loads the named cluster for the time of a call.
func (t *target) withCluster(args []string, do func(context.Context, *state.Cluster) error) error {
	if err := t.needName(args); err != nil {
		return err
	}
	return t.withStore(func(ctx context.Context) error { return t.load(ctx, do) })
}

// connect logs in on its first call, and returns the same result on every later one.
func (t *target) connect(ctx context.Context) (*openstack.Client, error) {
	t.login.Do(func() {
		source := t.credentialSource()
		t.settings, t.loginErr = config.Load(source)
		if t.loginErr == nil {
			t.cloud, t.loginErr = t.logIn(ctx, t.settings)
		}
	})
	return t.cloud, t.loginErr
}

// logIn is openstack.Connect with an error that names settings as their file or the environment does.
func (t *target) logIn(ctx context.Context, settings *config.Config) (*openstack.Client, error) {
	cloud, err := openstack.Connect(ctx, settings, t.cloudOptions())
	return cloud, checkup.RespellError(settings, err)
}

// credentialSource is what the flags or the environment name. If they name nothing, it is what was named when the
// cluster was created, and the user is told so.
func (t *target) credentialSource() config.Source {
	source := *t.source
	if cmp.Or(source.Path, source.Cloud, os.Getenv("OS_AUTH_URL"), os.Getenv("OS_CLOUD")) != "" {
		return source
	}

	source.Path, source.Cloud = recallLogin(t.store, t.name)
	if source.Path != "" || source.Cloud != "" {
		t.notef("Logging in with %s, as when the cluster was created.", cmp.Or(source.Path, "--os-cloud "+source.Cloud))
	}
	return source
}

func (t *target) cloudOptions() openstack.Options {
	return openstack.Options{
		UserAgent: "cleat-provisioner/" + buildVersion(),
		Proxy:     http.ProxyFromEnvironment,
		Transport: t.overrides.transport,
	}
}

// command returns the command line of another verb for this cluster, for the user to paste.
func (t *target) command(verb string) string { return t.commandFor(verb, t.name) }

func (t *target) commandFor(verb, name string) string {
	line := "cleat " + verb + " cluster " + name
	if quoted, err := syntax.Quote(t.location, syntax.LangPOSIX); err == nil && t.location != "" {
		line += " --state " + quoted
	}
	return line
}

// notef writes a line that is not the command's result.
func (t *target) notef(format string, args ...any) {
	fmt.Fprintf(t.cmd.ErrOrStderr(), format+"\n", args...)
}

// expandHome does what a shell leaves undone in --flag=~/path.
func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return path
}

// readInput reads a file of up to config.MaxFileSize. Unlike config.ReadFile it waits for a pipe, whose writer may be
// asking the user for a password.
func readInput(path string) ([]byte, error) {
	file, err := os.Open(expandHome(path))
	if err != nil {
		return nil, err
	}
	defer file.Close()

	text, err := config.ReadAll(file)
	if errors.Is(err, config.ErrTooLarge) {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, err
}

// kopsStore returns the store that kops' own settings name, or "".
func kopsStore() (string, error) {
	store, err := readKopsStore(expandHome("~/.kops.yaml"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		// The error says how to correct the file. This adds the way to do without it.
		return "", fault.Wrap(err).WithFix("or use --state")
	}
	return store, nil
}

func readKopsStore(path string) (string, error) {
	text, err := config.ReadFile(path)
	if err != nil {
		return "", err
	}
	if err := config.CheckYAML(path, string(text)); err != nil {
		return "", err
	}

	var settings struct {
		Store string `yaml:"kops_state_store"`
	}
	if err := yaml.Unmarshal(text, &settings); err != nil {
		return "", fmt.Errorf("%s has no line like \"kops_state_store: LOCATION\"", path)
	}
	return settings.Store, nil
}
