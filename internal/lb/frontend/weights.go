package frontend

import (
	"maps"
	"math"
	"slices"

	"cleat/internal/lb/model"
)

// scaleWeights turns parts of the traffic into Octavia's weights. members tells for each part, which is that of a
// single member, how many members have it. The result has the smallest weights that come closest, so that a ratio such
// as 90 to 10 is exact. Only the part zero gets the weight zero.
func scaleWeights(members map[float64]int) map[float64]int {
	parts := slices.Sorted(maps.Keys(members))
	parts = slices.DeleteFunc(parts, func(part float64) bool { return part == 0 })
	if len(parts) == 0 {
		return nil
	}

	largest := parts[len(parts)-1]
	weightOf := func(part float64, top int) int { return max(1, int(math.Round(part/largest*float64(top)))) }

	const roundingNoise = 1e-9
	bestTop, leastError := 1, math.Inf(1)
	for top := 1; top <= model.MaxWeight && leastError > roundingNoise; top++ {
		var allParts, allWeights, misplaced float64
		for _, part := range parts {
			allParts += part * float64(members[part])
			allWeights += float64(weightOf(part, top) * members[part])
		}
		for _, part := range parts {
			misplaced += math.Abs(float64(weightOf(part, top))/allWeights-part/allParts) * float64(members[part])
		}
		if misplaced < leastError-roundingNoise {
			bestTop, leastError = top, misplaced
		}
	}

	weights := make(map[float64]int, len(parts))
	for _, part := range parts {
		weights[part] = weightOf(part, bestTop)
	}
	return weights
}

func greatestCommonDivisor(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
