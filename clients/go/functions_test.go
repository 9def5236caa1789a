package opserve_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	. "opserve.invalid/opserve"
)

func TestCall(t *testing.T) {
	var shares []float64
	for _, client := range []*Client{live(t), live(t).WithProgress(func(done float64) { shares = append(shares, done) })} {
		inputs := map[string]Input{"x": matrix, "k": Int(2), "scale": Float(0.5), "smallest": Bool(true)}
		found := must(client.Call(ctx, "best", inputs))
		equal(t, must(Values[int64](found["places"])), []int64{0, 1, 1, 0})
		equal(t, must(Values[float32](found["values"])), []float32{0, 0.5, 0, 1.5})
	}
	equal(t, shares[len(shares)-1], 1)
	equal(t, must(Values[int64](must(live(t).Call(ctx, "constant", nil))["answer"])), []int64{42})
	_, err := live(t).Call(ctx, "absent", nil)
	equal(t, refusal(t, err).Code, "function_not_found")
}

func TestTextInputs(t *testing.T) {
	series := NewTensor([]float32{1, 3})
	series.DimensionNames = []string{"time"}
	series.Coordinates = map[string]Coordinates{"time": {Text: []string{"2020-02-01", "2020-02-02"}}}
	client, inputs := live(t).WithLabels(), map[string]Input{"t": series, "start": Text("2020-02-02")}
	part := must(client.Call(ctx, "since", inputs))["part"]
	equal(t, part.Coordinates["time"].Text, []string{"2020-02-02T00:00:00"})
	equal(t, must(client.Evaluate(ctx, "sel(t, time=slice(start, None))", inputs)), part)
}

func TestSignatures(t *testing.T) {
	best := must(live(t).Function(ctx, "best"))
	equal(t, best.Inputs, map[string]Description{"x": {DType: "float32", Shape: []int{-1, 3}}})
	equal(t, best.Parameters["k"], any(json.Number("1")))
	equal(t, best.Outputs, []string{"places", "values"})
	isBest := func(each Signature) bool { return reflect.DeepEqual(each, best) }
	equal(t, slices.ContainsFunc(must(live(t).Functions(ctx)), isBest), true)
}
