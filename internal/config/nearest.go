package config

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known word that word is most likely a misspelling of, or "" when none is near.
// Case is ignored, and "_" counts as "-".
func Nearest(word string, known []string) string {
	word = foldName(word)
	best, limit := "", min(max(len(word)/3, 1), 4)
	for _, candidate := range known {
		folded := foldName(candidate)
		if max(len(word)-len(folded), len(folded)-len(word)) > limit {
			continue
		}
		edits := distance(word, folded)
		if edits <= limit && edits < len(word) {
			best, limit = candidate, edits-1 // only a nearer word can replace this one
		}
	}
	return best
}

// distance is the edit distance, in which one swap of neighbours alone counts as one edit.
func distance(a, b string) int {
	if differByOneSwap(a, b) {
		return 1
	}
	return levenshtein.ComputeDistance(a, b)
}

func differByOneSwap(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) - 1 {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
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
