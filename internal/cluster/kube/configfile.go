package kube

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cleat/internal/fault"
)

// section is one of a kubeconfig's lists. Each item has a name, and its settings below the singular of the list's key.
type section string

const (
	clusters section = "clusters"
	users    section = "users"
	contexts section = "contexts"
)

func (s section) itemKey() string { return strings.TrimSuffix(string(s), "s") }

// configFile is one kubeconfig. It is edited as YAML, since client-go's types drop comments and the fields that they
// do not know, and its writer empties the file before it has the new text on disk.
type configFile struct {
	path string
	// stored is the text on disk. It is nil if the file does not exist.
	stored []byte
	// documents holds the file's YAML documents, at least one. kubectl reads only the first, whose mapping is root.
	documents []*yaml.Node
	root      *yaml.Node
	// changed is set if the file has edits that are not saved.
	changed bool
	// private is set for a file that gets a key, and so must be readable by its owner alone.
	private bool
}

// configFiles are in kubectl's order: of two entries with one name, the earlier counts.
type configFiles []*configFile

func newConfigFile(path string) *configFile {
	root := &yaml.Node{Kind: yaml.MappingNode}
	setText(root, "apiVersion", "v1")
	setText(root, "kind", "Config")
	return &configFile{path: path, documents: []*yaml.Node{root}, root: root}
}

// configPaths returns the files that kubectl would read: the one that is named, or those in KUBECONFIG, or the default.
func configPaths(explicit string) ([]string, error) {
	if explicit != "" {
		return []string{explicit}, nil
	}
	listed := slices.DeleteFunc(filepath.SplitList(os.Getenv("KUBECONFIG")), func(path string) bool { return path == "" })
	if len(listed) > 0 {
		return listed, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, fault.Errorf("find the kubeconfig: %w", err).WithFix("use --kubeconfig")
	}
	return []string{filepath.Join(home, ".kube", "config")}, nil
}

// loadConfigFiles reads each file once, even if it is listed under several names.
func loadConfigFiles(explicit string) (configFiles, error) {
	paths, err := configPaths(explicit)
	if err != nil {
		return nil, err
	}

	var files configFiles
	seen := map[string]bool{}
	for _, path := range paths {
		target, err := followLinks(path)
		if err == nil && seen[target] {
			continue
		}
		seen[target] = true

		file := newConfigFile(path)
		if err == nil {
			file.stored, err = readRegular(path)
		}
		if err == nil {
			err = file.parse()
		}
		if err != nil {
			return nil, fmt.Errorf("read the kubeconfig %s, which is left as it is: %w", path, err)
		}
		files = append(files, file)
	}
	return files, nil
}

func (f *configFile) parse() error {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(f.stored))
	for {
		document := &yaml.Node{}
		err := decoder.Decode(document)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		documents = append(documents, document)
	}
	if len(documents) == 0 {
		f.root.HeadComment = strings.TrimSpace(string(f.stored)) // comments are all that it can have
		return nil
	}

	if isNull(documents[0].Content[0]) {
		documents[0].Content[0] = f.root
	}
	f.documents, f.root = documents, documents[0].Content[0]
	if f.root.Kind != yaml.MappingNode {
		return errors.New("it is not a YAML mapping")
	}
	if kind := textOf(f.root, "kind"); kind != "" && kind != "Config" {
		return fault.Errorf("its kind is %.40q, where a kubeconfig has Config", kind).WithFix("check the path")
	}
	for _, s := range []section{clusters, users, contexts} {
		if list := valueOf(f.root, string(s)); !isNull(list) && list.Kind != yaml.SequenceNode {
			return fmt.Errorf("line %d: %s is not a list", list.Line, s)
		}
	}
	if f.root.Style == yaml.FlowStyle {
		// The file was JSON. kubectl would take it for JSON again if the YAML started with a brace.
		useBlockStyle(f.root)
	}
	return nil
}

func useBlockStyle(node *yaml.Node) {
	node.Style &^= yaml.FlowStyle
	for _, child := range node.Content {
		useBlockStyle(child)
	}
}

// defaultFile is where kubectl adds entries: the first that exists, or else the last.
func (files configFiles) defaultFile() *configFile {
	for _, file := range files {
		if file.stored != nil {
			return file
		}
	}
	return files[len(files)-1]
}

// find returns the file that has an entry, or nil, and the entry's settings.
func (files configFiles) find(s section, name string) (*configFile, *yaml.Node) {
	for _, file := range files {
		if item := file.item(s, name); item != nil {
			return file, valueOf(item, s.itemKey())
		}
	}
	return nil, nil
}

// edit is find for a caller that will change the settings. It adds a missing entry to fallback.
func (files configFiles) edit(s section, name string, fallback *configFile) (*configFile, *yaml.Node) {
	file, _ := files.find(s, name)
	if file == nil {
		file = fallback
		item := &yaml.Node{Kind: yaml.MappingNode}
		list := ensureField(file.root, string(s), yaml.SequenceNode)
		setText(item, "name", name)
		list.Content, list.Style = append(list.Content, item), 0
	}
	file.changed = true
	return file, ensureField(file.item(s, name), s.itemKey(), yaml.MappingNode)
}

func (f *configFile) item(s section, name string) *yaml.Node {
	list := valueOf(f.root, string(s))
	if list == nil {
		return nil
	}
	for _, item := range list.Content {
		if textOf(item, "name") == name {
			return item
		}
	}
	return nil
}

func (f *configFile) remove(s section, match func(name string, settings *yaml.Node) bool) {
	list := valueOf(f.root, string(s))
	if list == nil {
		return
	}
	before := len(list.Content)
	list.Content = slices.DeleteFunc(list.Content, func(item *yaml.Node) bool {
		return match(textOf(item, "name"), valueOf(item, s.itemKey()))
	})
	f.changed = f.changed || len(list.Content) < before
}

func (f *configFile) current() string { return textOf(f.root, "current-context") }

func (f *configFile) setCurrent(context string) {
	if f.current() != context {
		setText(f.root, "current-context", context)
		f.changed = true
	}
}

func (f *configFile) text() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, document := range f.documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	// Parsing the result again catches an alias of an entry that is now removed.
	return out.Bytes(), yaml.Unmarshal(out.Bytes(), &yaml.Node{})
}

func (f *configFile) save() error {
	if !f.changed {
		return nil
	}
	text, err := f.text()
	if err == nil {
		err = replaceFile(f.path, f.stored, text, f.private)
	}
	if err != nil {
		return fmt.Errorf("write the kubeconfig %s, which is left as it is: %w", f.path, err)
	}
	f.stored, f.changed = text, false
	return nil
}

func (files configFiles) save() error {
	for _, file := range files {
		if err := file.save(); err != nil {
			return err
		}
	}
	return nil
}
