package opserve_test

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "opserve.invalid/opserve"
)

var times = []string{"2020-02-30T00:00:00", "2020-03-01T00:00:00"}

func labelled() Tensor {
	nan := float32(math.NaN())
	x := NewTensor([]float32{1, 5, nan, 3, 2, nan}, 2, 3)
	x.DimensionNames, x.Units, x.Calendar = []string{"time", "lat"}, "K", "360_day"
	x.Coordinates = map[string]Coordinates{"time": {Text: times}, "lat": {Floats: []float64{0, 10, 20}}}
	return x
}

func TestLabelsGoAndComeBack(t *testing.T) {
	client, x := live(t), labelled()
	must(client.Upload(ctx, "go-labelled", x))
	defer client.Delete(ctx, "go-labelled")
	found := must(client.Describe(ctx, "go-labelled"))
	equal(t, []string{found.Units, found.Calendar}, []string{"K", "360_day"})
	equal(t, found.Extents, map[string]Coordinates{"time": {Text: times}, "lat": {Floats: []float64{0, 20}}})
	equal(t, must(client.WithLabels().Download(ctx, Ref{Name: "go-labelled"})), x)
	equal(t, must(client.Download(ctx, Ref{Name: "go-labelled"})).Labels, Labels{})

	for _, client := range []*Client{client.WithLabels(), client.WithLabels().WithProgress(func(float64) {})} {
		equal(t, must(client.Evaluate(ctx, "x", map[string]Input{"x": x})), x)
		when := must(client.Execute(ctx, "idxmax", Args{"dimensions": "time"}, x))
		equal(t, when.Text, []string{times[1], times[0], ""})
		monthly := must(client.Execute(ctx, "mean", Args{"by": "time.month"}, x))
		equal(t, monthly.Coordinates["month"], Coordinates{Ints: []int64{2, 3}})
		part := must(client.Execute(ctx, "sel", Args{"at": Args{"lat": Args{"to": 15}, "time": times[1]}}, x))
		equal(t, must(Values[float32](part)), []float32{3, 2})
	}

	x.Coordinates["lat"] = Coordinates{Floats: []float64{0.1, 1e300, math.Inf(1)}}
	equal(t, must(client.WithLabels().Evaluate(ctx, "x", map[string]Input{"x": x})), x)

	x.Coordinates["lat"] = Coordinates{Ints: []int64{1, 2, 3}, Text: times}
	_, err := client.Execute(ctx, "sum", nil, x)
	mentions(t, err, "only one of")
}

func TestExports(t *testing.T) {
	client, step := live(t), Expression("n", "sum(x > 1, by='time.month')[:, 0]")
	graph := Graph{Inputs: map[string]Input{"x": labelled()}, Steps: []GraphStep{step}}
	var csv strings.Builder
	equal(t, client.Export(ctx, graph, CSV, &csv), nil)
	equal(t, strings.Fields(csv.String()), []string{"month,n", "2,0", "3,1"})
	path := filepath.Join(t.TempDir(), "n.nc")
	equal(t, client.ExportFile(ctx, graph, path), nil)
	equal(t, regexp.MustCompile("^(CDF|.HDF)").Match(must(os.ReadFile(path))), true)
	mentions(t, client.ExportFile(ctx, graph, path+".txt"), "must end in")
}
