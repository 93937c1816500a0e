package disk

// Host is the machine's kernel and tools. It carries out orders and decides nothing.
//
// No method takes a context: a format or a repair that is cut short leaves a disk worse off than
// one that ends after its caller has gone.
type Host interface {
	// Root is the folder that holds dev and sys.
	Root() string
	// DeviceNumber identifies the block device at a path.
	DeviceNumber(device string) (uint64, error)
	// ScanBuses asks the kernel to look for new disks.
	ScanBuses() error
	// Rescan asks the kernel to read a disk's size again.
	Rescan(device string) error

	// Probe looks for the signatures of known formats.
	Probe(device string) (Signature, error)
	Format(device, fsType string) error
	// Repair fixes what can be fixed unattended, and fails if damage remains.
	Repair(device, fsType string) error
	// Grow makes the filesystem mounted at path fill its device.
	Grow(device, path string) error
	// FilesystemSize is how much of its device the filesystem mounted at path covers.
	FilesystemSize(device, path, fsType string) (int64, error)

	// MountAt describes the topmost mount at path. It returns nil if there is none.
	MountAt(path string) (*Mount, error)
	// Mount keeps flags out of logs and errors.
	Mount(device, path, fsType string, flags []string) error
	Bind(source, path string, readOnly bool) error
	Unmount(path string) error
	Usage(path string) (Usage, error)
}

// Signature is what a probe recognised on a disk. The zero value means nothing.
type Signature struct {
	// Type is blkid's name, such as "ext4", "LVM2_member" or "crypto_LUKS".
	Type           string
	IsFilesystem   bool
	PartitionTable string
}

// Mount is a filesystem, or a bound device node, at some path.
type Mount struct {
	// Device is the number of the disk behind the mount.
	Device uint64
	// FSType is empty for a bound device node.
	FSType string
	// ReadOnly is this mount's own setting.
	ReadOnly bool
	// FilesystemReadOnly holds for all mounts of the filesystem. The kernel sets it after an error.
	FilesystemReadOnly bool
}

// Usage is a volume's space. A raw block volume has only Bytes.Total.
type Usage struct {
	Bytes, Inodes Amount
}

// Amount counts bytes or inodes.
type Amount struct {
	Total, Used, Available int64
}
