package config

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known word that word is most likely a slip for, or "" when none is near.
// Case is ignored, and "_" counts as "-".
func Nearest(word string, known []string) string {
	word = foldName(word)
	best, limit := "", min(max(len(word)/3, 1), 4)
	for _, candidate := range known {
		folded := foldName(candidate)
		if max(len(word)-len(folded), len(folded)-len(word)) > limit {
			continue
		}
		if d := distance(word, folded); d <= limit && d < len(word) {
			best, limit = candidate, d-1
		}
	}
	return best
}

// distance is the edit distance, in which one swap of neighbours alone counts as one edit.
func distance(a, b string) int {
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			if a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:] {
				return 1
			}
			break
		}
	}
	return levenshtein.ComputeDistance(a, b)
}

// foldName gives the one spelling of a key: lower case, with plain hyphens between its words.
func foldName(name string) string {
	return strings.Map(func(c rune) rune {
		if strings.ContainsRune("_‐‑–—−", c) {
			return '-'
		}
		return c
	}, strings.ToLower(name))
}
