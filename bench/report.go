package main

import (
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

func (s *series) ours() bool { return strings.HasPrefix(s.library, tiercache) }

func (s *series) text() string {
	switch v := s.median(); {
	case !strings.Contains(s.unit, "ns") && v >= 100:
		return fmt.Sprintf("%.0f", v)
	case !strings.Contains(s.unit, "ns"):
		return strings.TrimSuffix(fmt.Sprintf("%.1f", v), ".0")
	case v < 1000:
		return fmt.Sprintf("%.0f ns", v)
	case v < float64(time.Millisecond):
		return fmt.Sprintf("%.1f µs", v/1e3)
	default:
		return fmt.Sprintf("%.1f ms", v/1e6)
	}
}

// rivals returns the other libraries' series for the same figure, smallest first.
func rivals(ours *series, results []*series) []*series {
	others := slices.DeleteFunc(slices.Clone(results), func(s *series) bool {
		return s == ours || s.scenario != ours.scenario || s.unit != ours.unit
	})
	slices.SortFunc(others, func(a, b *series) int { return int(a.median() - b.median()) })
	return others
}

// table has a row for each of tiercache's figures. A time is followed by how many
// times faster tiercache is.
func table(results []*series) string {
	var out strings.Builder
	out.WriteString("| Scenario | Unit | tiercache | Others (their time ÷ ours) |\n|---|---|---|---|\n")
	for _, s := range results {
		if !s.ours() {
			continue
		}
		var others []string
		for _, other := range rivals(s, results) {
			text := other.library + " " + other.text()
			if strings.Contains(s.unit, "ns") {
				text += fmt.Sprintf(" (%.2f×)", other.median()/s.median())
			}
			others = append(others, text)
		}
		unit := strings.NewReplacer("ns/op", "time", "p99-ns", "p99", "ns", "time", "-", " ").Replace(s.unit)
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", s.scenario, unit, s.text(), strings.Join(others, ", "))
	}
	return out.String()
}

func rewriteDocs(dir string, results []*series) {
	page := filepath.Join(dir, "performance.md")
	block := regexp.MustCompile(`(?s)<!-- table -->\n.*<!-- end -->`)
	text := block.ReplaceAllLiteralString(string(got(os.ReadFile(page))), "<!-- table -->\n"+table(results)+"<!-- end -->")
	must(os.WriteFile(page, []byte(text), 0o644))

	for file, c := range map[string]struct{ scenario, title string }{
		"l1-shared.png": {"L1Hit/string/zipf", "L1 hit, the stored value itself (Zipf, string keys)"},
		"l1-copied.png": {"L1Hit/string/zipf/copied", "L1 hit, a copy for each caller (Zipf, string keys)"},
		"l2.png":        {"L2Hit/cluster/256-callers", "L2 hit, 256 callers, 3-primary cluster"},
	} {
		if i := slices.IndexFunc(results, func(s *series) bool { return s.scenario == c.scenario && s.ours() }); i >= 0 {
			chart(filepath.Join(dir, "img", file), c.title, append(rivals(results[i], results), results[i]))
		}
	}
}

func chart(path, title string, bars []*series) {
	slices.SortFunc(bars, func(a, b *series) int { return int(b.median() - a.median()) })
	p := plot.New()
	p.Title.Text, p.Title.Padding = title+": time per read", 8
	p.HideX() // each bar has its figure
	var names []string
	var labels plotter.XYLabels
	for i, s := range bars {
		bar := got(plotter.NewBarChart(plotter.Values{s.median()}, 14))
		bar.Horizontal, bar.XMin, bar.Width, bar.LineStyle.Width = true, float64(i), 14, 0
		if bar.Color = (color.Gray{Y: 170}); s.ours() {
			bar.Color = color.RGBA{R: 0, G: 110, B: 190, A: 255}
		}
		p.Add(bar)
		names = append(names, "  "+s.library)
		labels.XYs, labels.Labels = append(labels.XYs, plotter.XY{X: s.median(), Y: float64(i)}), append(labels.Labels, s.text())
	}
	values := got(plotter.NewLabels(labels))
	values.Offset = vg.Point{X: 4, Y: -3}
	p.Add(values)
	p.NominalY(names...)
	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, 1.12*bars[0].median(), -0.6, float64(len(bars))-0.4
	must(os.MkdirAll(filepath.Dir(path), 0o755))
	must(p.Save(6.5*vg.Inch, vg.Length(36+22*len(bars)), path))
}
