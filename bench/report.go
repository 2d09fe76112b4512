package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// headlines are the rows of the table in performance.md.
var headlines = []struct{ label, scenario, unit string }{
	{"A hit in memory that shares the value (`NoCopy`)", "SharedHit/string-key", "ns/op"},
	{"A hit in memory that copies a small struct", "CopiedHit/product", "ns/op"},
	{"The same for an order, with decimals and UUIDs", "CopiedHit/order", "ns/op"},
	{"The same for an account, with pgtype fields", "CopiedHit/account", "ns/op"},
	{"The same for an article, with nested slices and maps", "CopiedHit/article", "ns/op"},
	{"A hit in Redis on loopback, one caller", "L2Hit/standalone/1-caller", "ns/op"},
	{"A hit in Redis on loopback, 256 callers", "L2Hit/standalone/256-callers", "ns/op"},
	{"A key that must be loaded, with Redis 0.5 ms away", "ColdGet/0.5ms-away/1-caller", "ns/op"},
	{"A whole service: time per request at full load", "Service/256-callers", "ns/op"},
	{"A whole service: p99 at 50,000 requests a second", "Service/50k-a-second", "p99-ns"},
	{"A whole service: keys loaded for 100 writes", "Service/source-loads", "loads/100-writes"},
	{"Hit ratio in 2 MiB, on a shop's product pages", "HitRatio/web12", "%-hits"},
	{"Hit ratio in 2 MiB, on Zipf", "HitRatio/zipf", "%-hits"},
	{"Bytes of memory per entry, beside the value", "Memory/16-byte-values", "overhead-bytes"},
}

var charts = []struct{ file, scenario, title string }{
	{"l1-shared.png", "SharedHit/string-key", "A hit in memory that shares the value"},
	{"l1-copied.png", "CopiedHit/order", "A hit in memory that copies an order"},
	{"l2.png", "L2Hit/standalone/256-callers", "A hit in Redis, with 256 callers"},
}

func (s *series) ours() bool { return strings.HasPrefix(s.library, tiercache) }

func (s *series) peer() bool { return !s.ours() && !strings.HasPrefix(s.library, "floor") }

func (s *series) isTime() bool { return s.unit == "ns/op" || strings.HasSuffix(s.unit, "-ns") }

func (s *series) text() string {
	switch v := s.median(); {
	case s.unit == "%-hits":
		return fmt.Sprintf("%.1f%%", v)
	case !s.isTime():
		return fmt.Sprintf("%.0f", v)
	case v < 1000:
		return fmt.Sprintf("%.0f ns", v)
	case v < float64(time.Millisecond):
		return fmt.Sprintf("%.1f µs", v/1e3)
	default:
		return fmt.Sprintf("%.1f ms", v/1e6)
	}
}

// figure returns each library's series for one figure, smallest first.
func figure(results []*series, scenario, unit string) []*series {
	found := slices.DeleteFunc(slices.Clone(results), func(s *series) bool { return s.scenario != scenario || s.unit != unit })
	slices.SortFunc(found, func(a, b *series) int { return cmp.Compare(a.median(), b.median()) })
	return found
}

func table(results []*series) string {
	var out strings.Builder
	out.WriteString("| Measure | tiercache | Best peer | Peer's time ÷ ours |\n|---|---|---|---|\n")
	for _, row := range headlines {
		all := figure(results, row.scenario, row.unit)
		i := slices.IndexFunc(all, func(s *series) bool { return s.ours() && s.library != tiercacheNoLag })
		if i < 0 {
			continue
		}
		ours, peer := all[i], all[slices.IndexFunc(all, (*series).peer)]
		text, ratio := ours.text(), ""
		if ours.isTime() {
			ratio = fmt.Sprintf("%.1f×", peer.median()/ours.median())
		}
		if j := slices.IndexFunc(all, func(s *series) bool { return s.library == tiercacheNoLag }); j >= 0 {
			text += "; " + all[j].text() + " with `SourceLag` off"
		}
		fmt.Fprintf(&out, "| %s | %s | %s, %s | %s |\n", row.label, text, peer.text(), peer.library, ratio)
	}
	return out.String()
}

// rewriteDocs keeps the earlier figures of the scenarios that -run left out.
func rewriteDocs(dir string, results []*series) {
	raw := filepath.Join(dir, "performance.csv")
	if earlier, err := os.ReadFile(raw); err == nil && *only != "" {
		var kept []*series
		for _, row := range got(csv.NewReader(strings.NewReader(string(earlier))).ReadAll())[1:] {
			if !slices.ContainsFunc(results, func(s *series) bool { return s.scenario == row[0] }) {
				number := func(column int) float64 { return got(strconv.ParseFloat(row[column], 64)) }
				kept = append(kept, &series{row[0], row[1], row[2], []float64{number(3), number(4), number(5)}})
			}
		}
		results = append(kept, results...)
	}
	var rows strings.Builder
	rows.WriteString("scenario,library,unit,median,lowest,highest\n")
	for _, s := range results {
		fmt.Fprintf(&rows, "%s,%s,%s,%.1f,%.1f,%.1f\n", s.scenario, s.library, s.unit, s.median(), slices.Min(s.samples), slices.Max(s.samples))
	}
	must(os.WriteFile(raw, []byte(rows.String()), 0o644))

	page := filepath.Join(dir, "performance.md")
	block := regexp.MustCompile(`(?s)<!-- table -->\n.*<!-- end -->`)
	text := block.ReplaceAllLiteralString(string(got(os.ReadFile(page))), "<!-- table -->\n"+table(results)+"<!-- end -->")
	must(os.WriteFile(page, []byte(text), 0o644))

	for _, c := range charts {
		bars := slices.DeleteFunc(figure(results, c.scenario, "ns/op"), func(s *series) bool { return !s.ours() && !s.peer() })
		if len(bars) > 0 {
			chart(filepath.Join(dir, "img", c.file), c.title, bars)
		}
	}
}

func chart(path, title string, bars []*series) {
	slices.Reverse(bars)
	p := plot.New()
	p.Title.Text, p.Title.Padding = title+": time per read", 8
	p.HideX() // each bar has its figure
	var names []string
	var labels plotter.XYLabels
	for i, s := range bars {
		bar := got(plotter.NewBarChart(plotter.Values{s.median()}, 14))
		bar.Horizontal, bar.XMin, bar.Width, bar.LineStyle.Width = true, float64(i), 14, 0
		bar.Color = color.Gray{Y: 170}
		if s.ours() {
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
