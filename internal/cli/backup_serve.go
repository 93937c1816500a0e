package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-base/logs"

	"cleat/internal/checkup"
	"cleat/internal/cluster/backup"
	"cleat/internal/cluster/backup/writer"
	"cleat/internal/config"
	"cleat/internal/logging"
	"cleat/internal/openstack"
)

// mailboxTimeout keeps an API that does not answer from holding up a backup for long.
const mailboxTimeout = 10 * time.Second

// backupServer is the command "backup serve".
type backupServer struct {
	writer                      writer.Writer
	etcd                        writer.Etcd
	cloudConfig, recipientFile  string
	container, volumeID, folder string
	listen, kubeconfig          string
}

func newBackupServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Write a cluster's backups; the add-on cleat-backup runs this",
		Long: "Back up the etcd of this control plane server, on a schedule and when \"cleat backup cluster\" asks.\n" +
			"The add-on cleat-backup runs this in each cluster that cleat builds.",
		Example: "  cleat backup serve --cloud-config cloud.conf --recipient-file recipient --container dev-backups",
		Args:    onlyEmptyArgs,
	}

	s := &backupServer{}
	flags := cmd.Flags()
	flags.StringVar(&s.cloudConfig, "cloud-config", "", "A cloud.conf, clouds.yaml or openrc `file`.")
	flags.StringVar(&s.recipientFile, "recipient-file", "", "The `file` with the public key of the backups. Required.")
	flags.StringVar(&s.container, "container", "", "The `name` of the Swift container to write to.")
	flags.StringVar(&s.volumeID, "volume-id", "", "The `ID` of the Cinder volume to write to, in place of a container.")
	flags.StringVar(&s.folder, "folder", "/backups", "The `folder` at which that volume is mounted.")
	flags.DurationVar(&s.writer.Interval, "interval", time.Hour, "The time between backups.")
	requirePositive(flags, "interval")
	flags.IntVar(&s.writer.RetentionDays, "retention-days", 14, "The `number` of days of which a backup is kept.")
	flags.StringVar(&s.etcd.Address, "etcd", "127.0.0.1:2379", "The `address` of a member of etcd.")
	flags.StringVar(&s.etcd.Certificates, "etcd-certificates", "/etc/etcd",
		"The `folder` with ca.crt, client.crt and client.key.")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:9811", "The `address` of /readyz and /metrics.")
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "A kubeconfig `file`. Without it: the pod's service account.")
	logs.AddFlags(flags)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		hasOneStore := (s.container == "") != (s.volumeID == "")
		if !hasOneStore || s.recipientFile == "" || s.writer.RetentionDays < 1 {
			return usagef("give --recipient-file, one of --container and --volume-id, and a positive --retention-days")
		}
		logs.InitLogs()
		defer logs.FlushLogs()
		return s.run(cmd.Context())
	}
	return cmd
}

func (s *backupServer) run(ctx context.Context) error {
	w := &s.writer
	w.Log, w.Snapshot = logging.New(), s.etcd.Snapshot
	recipient, err := config.ReadFile(s.recipientFile)
	if err != nil {
		return err
	}
	w.Recipient = strings.TrimSpace(string(recipient))

	w.Kube, err = s.connectToCluster()
	if err != nil {
		return err
	}
	cloud, err := s.connectToCloud(ctx)
	if err != nil {
		return err
	}
	defer cloud.Close()
	w.Store = backup.Swift{Cloud: cloud, Container: s.container}
	if s.volumeID != "" {
		w.Store = backup.Volume{Cloud: cloud, ID: s.volumeID, Folder: s.folder}
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	server := &http.Server{Handler: w.Handler(), ReadHeaderTimeout: mailboxTimeout}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // it ends only with Close

	w.Run(ctx)
	return nil
}

func (s *backupServer) connectToCluster() (kubernetes.Interface, error) {
	cluster, err := findCluster(s.kubeconfig, "", "")
	if err != nil {
		return nil, err
	}
	cluster.Timeout = mailboxTimeout
	return kubernetes.NewForConfig(cluster)
}

func (s *backupServer) connectToCloud(ctx context.Context) (*openstack.Client, error) {
	load := func() (*config.Config, error) {
		return config.Load(config.Source{Path: s.cloudConfig, Getenv: os.Getenv})
	}
	settings, err := load()
	if err != nil {
		return nil, err
	}
	cloud, err := openstack.Connect(ctx, settings, openstack.Options{
		UserAgent: "cleat-backup/" + buildVersion(),
		Log:       s.writer.Log,
		Proxy:     http.ProxyFromEnvironment,
		Reload:    load,
	})
	return cloud, checkup.RespellError(settings, err)
}
