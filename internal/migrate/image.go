package migrate

import (
	"regexp"

	"cleat/internal/fault"
	"cleat/internal/installed"
)

// Image is an image's reference, split as the peer's charts take it: they join the two parts with a colon.
type Image struct {
	Repository string `json:"repository"`
	// Tag may end in a digest. If it is empty, a chart of the peer uses its own version.
	Tag string `json:"tag"`
}

// The tag is the text after the first colon that follows the last slash. With a digest and no tag, that leaves
// "@sha256" at the end of the repository, and the charts put the reference together again.
var imagePattern = regexp.MustCompile(
	`^((?:[A-Za-z0-9][\w.-]*(?::\d+)?/)?[a-z0-9][a-z0-9._/-]*(?:@sha256)?):(\w[\w.-]*(?:@sha256:[0-9a-f]{64})?)$`)

// ParseImage splits a reference that has a tag or a digest.
func ParseImage(reference string) (Image, error) {
	parts := imagePattern.FindStringSubmatch(reference)
	if parts == nil {
		return Image{}, fault.Errorf("%q is not an image with a tag or a digest", reference).
			WithFix("give one such as example.com/cleat-node:1")
	}
	return Image{Repository: parts[1], Tag: parts[2]}, nil
}

func (i Image) String() string { return i.Repository + ":" + i.Tag }

// peerVersion is the release of the peer that cleat was compared with.
const peerVersion = "v1.36.0"

func publicPeerImage(kind installed.Kind, tag string) Image {
	return Image{Repository: "registry.k8s.io/provider-os/" + string(kind), Tag: tag}
}
