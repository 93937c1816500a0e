package bench

import (
	"fmt"
	"html"
	"strings"
)

// chart draws requests and seconds as bars. Each piece of work has its own scales.
func chart(groups [][]result) string {
	const width, left, panel, longest, line = 760, 100, 330, 235, 17
	colours := map[string]string{cleat: "#1f6feb", peer: "#8c959f", tunedPeer: "#c2c8cf"}
	panels := []struct {
		format string
		value  func(result) float64
	}{
		{format: "%.0f requests", value: func(r result) float64 { return float64(r.Requests) }},
		{format: "%.1f s", value: func(r result) float64 { return r.Seconds }},
	}

	var body strings.Builder
	y := 0
	write := func(x float64, style, text string) {
		fmt.Fprintf(&body, "<text x=\"%.0f\" y=\"%d\"%s>%s</text>\n", x, y, style, html.EscapeString(text))
	}
	for _, group := range groups {
		y += line + 10
		write(12, ` font-weight="bold"`, group[0].Work)
		for _, r := range group {
			y += line
			write(left-8, ` text-anchor="end"`, r.Program)
			for i, p := range panels {
				x, most := float64(left+i*panel), 0.0
				if p.value(r) == 0 {
					write(x, "", r.Remark)
					continue
				}
				for _, other := range group {
					most = max(most, p.value(other))
				}
				length := max(1, longest*p.value(r)/most)
				fmt.Fprintf(&body, "<rect x=\"%.0f\" y=\"%d\" width=\"%.0f\" height=\"13\" fill=%q/>\n",
					x, y-11, length, colours[r.Program])
				write(x+length+5, "", fmt.Sprintf(p.format, p.value(r)))
			}
		}
	}

	const document = `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" ` +
		`font-family="sans-serif" font-size="12">` +
		"\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n%s</svg>\n"
	return fmt.Sprintf(document, width, y+line, &body)
}
