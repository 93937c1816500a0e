package sim

import (
	"net/http"
	"slices"
	"unicode/utf8"
)

const maxTagLength = 255

func showTags(_ *call, s *Standard) (reply, error) {
	return okay(object{"tags": append([]string{}, s.Tags...)})
}

func (c *Cloud) setTags(s *Standard, tags []string) error {
	for _, tag := range tags {
		if utf8.RuneCountInString(tag) > maxTagLength {
			return invalidInput("'%s' exceeds maximum length of %d", tag, maxTagLength)
		}
	}
	if _, twice := duplicate(tags); twice {
		return invalidInput("Duplicate items in the list")
	}
	s.Tags = slices.Sorted(slices.Values(tags))
	c.bumpRevision(s)
	return nil
}

func (c *Cloud) replaceTags(r *call, s *Standard) (reply, error) {
	tags, ok := unwrap[[]string](r, "tags")
	if !ok {
		return reply{}, invalidInput("Invalid tags body")
	}
	return reply{status: http.StatusOK, body: object{"tags": tags}}, c.setTags(s, tags)
}

func (c *Cloud) addTag(r *call, s *Standard) (reply, error) {
	created := reply{status: http.StatusCreated}
	if tag := r.PathValue("tag"); !slices.Contains(s.Tags, tag) {
		return created, c.setTags(s, append([]string{tag}, s.Tags...))
	}
	return created, nil
}

func (c *Cloud) deleteTag(r *call, s *Standard) (reply, error) {
	tag := r.PathValue("tag")
	if !slices.Contains(s.Tags, tag) {
		return reply{}, refuseAs(http.StatusNotFound, "TagNotFound", "Tag %s could not be found.", tag)
	}
	return reply{status: http.StatusNoContent}, c.setTags(s, where(s.Tags, func(t string) bool { return t != tag }))
}
