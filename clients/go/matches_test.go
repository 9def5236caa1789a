package opserve_test

import (
	"strings"
	"testing"

	. "opserve.invalid/opserve"
)

func TestEachMatch(t *testing.T) {
	for name, tensor := range map[string]Tensor{"layer.10": NewTensor([]int64{4, 5}), "layer.2": matrix} {
		must(live(t).Upload(ctx, name, tensor))
		defer live(t).Delete(ctx, name)
	}
	inputs := map[string]Input{"w": Ref{Name: "layer.{n}"}}
	for _, client := range []*Client{live(t), live(t).WithProgress(func(float64) {})} {
		found := must(client.EvaluateEach(ctx, "size(w)", inputs))
		equal(t, []string{found[0].Name, found[1].Name}, []string{"2", "10"})
		equal(t, must(Values[int64](found[1].Answer)), []int64{2})
		_, err := client.Evaluate(ctx, "size(w)", inputs)
		equal(t, strings.Contains(err.Error(), "EvaluateEach"), true)
	}
	floats := must(live(t).GraphEach(ctx, Graph{Inputs: inputs, Steps: []GraphStep{Expression("y", "w")}, Floats: true}))
	equal(t, len(floats), 1)
	equal(t, must(Values[float32](floats[0].Answer["y"])), must(Values[float32](matrix)))
	_, err := live(t).EvaluateEach(ctx, "1", nil)
	equal(t, strings.Contains(err.Error(), "{n}"), true)
}
