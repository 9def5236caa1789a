package opserve_test

// These tests use the server that interop/test_clients.py starts.

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/x448/float16"

	. "opserve.invalid/opserve"
)

var (
	ctx    = context.Background()
	matrix = NewTensor([]float32{0, 1, 2, 3, 0, 5}, 2, 3)
)

func live(t *testing.T) *Client {
	if os.Getenv("OPSERVE_URL") == "" {
		t.Fatal("Set OPSERVE_URL, or run: make interop")
	}
	return NewClient(os.Getenv("OPSERVE_URL"), WithAPIKey(os.Getenv("OPSERVE_API_KEY")))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func refusal(t *testing.T, err error) *Error {
	t.Helper()
	var refused *Error
	if !errors.As(err, &refused) {
		t.Fatalf("got %v, want an *Error", err)
	}
	return refused
}

func mentions(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func names(listing iter.Seq2[Description, error]) (found []string) {
	for entry, err := range listing {
		found = append(found, must(entry, err).Name)
	}
	return found
}

type hexTensor struct {
	DType, Hex string
	Shape      []int
}

func (h hexTensor) tensor() Tensor {
	return Tensor{DType: h.DType, Shape: h.Shape, Data: must(hex.DecodeString(h.Hex))}
}

// exact replaces each json.Number by the Go number that holds it.
func exact(value any) any {
	switch value := value.(type) {
	case json.Number:
		if signed, err := value.Int64(); err == nil {
			return signed
		} else if unsigned, err := strconv.ParseUint(string(value), 10, 64); err == nil {
			return unsigned
		}
		return must(value.Float64())
	case []any:
		for i := range value {
			value[i] = exact(value[i])
		}
	case map[string]any:
		for key := range value {
			value[key] = exact(value[key])
		}
	}
	return value
}

func TestVectors(t *testing.T) {
	var vectors struct {
		Cases []struct {
			Name, Op  string
			Arguments map[string]any
			Inputs    []hexTensor
			Output    hexTensor
			Error     *Error
		}
	}
	decoder := json.NewDecoder(strings.NewReader(string(must(os.ReadFile("../vectors.json")))))
	decoder.UseNumber()
	if err := decoder.Decode(&vectors); err != nil || len(vectors.Cases) == 0 {
		t.Fatal("no vectors: ", err)
	}
	client := live(t)
	for _, vector := range vectors.Cases {
		t.Run(vector.Name, func(t *testing.T) {
			var inputs []Input
			for _, input := range vector.Inputs {
				inputs = append(inputs, input.tensor())
			}
			var done float64
			for _, each := range []*Client{client, client.WithProgress(func(share float64) { done = share })} {
				got, err := each.Execute(ctx, vector.Op, exact(vector.Arguments).(map[string]any), inputs...)
				if vector.Error != nil {
					refused := refusal(t, err)
					equal(t, &Error{Status: refused.Status, Code: refused.Code, Field: refused.Field}, vector.Error)
				} else {
					equal(t, must(got, err), vector.Output.tensor())
				}
			}
			if vector.Error == nil {
				equal(t, done, 1)
				goesThroughTheStoreAndAFile(t, client, vector.Output.tensor())
			}
		})
	}
}

func meansTheSame[T Element](t *testing.T, value T, number float64) {
	t.Helper()
	client, x := live(t), NewTensor([]T{value, value})
	equal(t, must(client.Execute(ctx, "cast", Args{"datatype": "float64"}, x)), NewTensor([]float64{number, number}))
	back := must(client.Execute(ctx, "cast", Args{"datatype": x.DType}, Scalar(number)))
	equal(t, back, Scalar(value))
	equal(t, must(Values[T](back)), []T{value})
	equal(t, must(Values[T](must(client.Execute(ctx, "cast", Args{"datatype": x.DType}, NewTensor[T](nil))))), []T{})
}

func TestEachElementType(t *testing.T) {
	meansTheSame(t, true, 1)
	meansTheSame[int8](t, -3, -3)
	meansTheSame[int16](t, -300, -300)
	meansTheSame[int32](t, -70000, -70000)
	meansTheSame[int64](t, math.MinInt64, math.MinInt64)
	meansTheSame[uint8](t, 200, 200)
	meansTheSame[uint16](t, 60000, 60000)
	meansTheSame[uint32](t, 4e9, 4e9)
	meansTheSame[uint64](t, 1<<63, 1<<63)
	meansTheSame(t, float16.Fromfloat32(-1.5), -1.5)
	meansTheSame(t, BFloat16(0xbfc0), -1.5)
	meansTheSame[float32](t, -1.5, -1.5)
	meansTheSame(t, 0.1, 0.1)
	equal(t, BFloat16(0xbfc0).Float32(), -1.5)
}

func TestWhatWouldBeMisreadIsRefused(t *testing.T) {
	_, err := Values[int32](matrix)
	mentions(t, err, `"float32", not "int32"`)
	misshapen := NewTensor([]int8{1, 2}, 3)
	_, err = Values[int8](misshapen)
	mentions(t, err, "2 bytes do not fit")
	_, err = live(t).Execute(ctx, "sum", nil, misshapen)
	equal(t, refusal(t, err).Code, "invalid_data")
}

func TestGradient(t *testing.T) {
	x, y := NewTensor([]float64{1, 2}), NewTensor([]float64{3, 4})
	equal(t, must(live(t).Gradient(ctx, "dot", nil, x, y)), []Tensor{y, x})
	scaled := must(live(t).Gradient(ctx, "sum", Args{"outputGradient": Scalar(7.0)}, x))
	equal(t, scaled, []Tensor{NewTensor([]float64{7, 7})})
}

func TestCatalogue(t *testing.T) {
	imin, all := must(live(t).Op(ctx, "argmin")), must(live(t).Ops(ctx))
	equal(t, []any{imin.Name, *imin.OpNum, imin.ONNXName, imin.Inputs.Counts}, []any{"imin", 1, "ArgMin", []int{1, 2}})
	equal(t, all[slices.IndexFunc(all, func(op Op) bool { return op.Name == "imin" })], imin)
}

func TestUploadsLife(t *testing.T) {
	client, want := live(t), Description{Name: "go-life", DType: "float32", Shape: []int{2, 3}}
	equal(t, must(client.Upload(ctx, "go-life", matrix)), want)
	equal(t, must(client.Describe(ctx, "go-life")), want)
	equal(t, must(client.Download(ctx, Ref{Name: "go-life", Slice: "1, ::+2"})), NewTensor([]float32{3, 5}))
	counts := must(client.Execute(ctx, "countNonZero", Args{"dimensions": 1}, Ref{Name: "go-life", Slice: ":,1:"}))
	equal(t, counts, NewTensor([]int64{2, 1}))
	equal(t, client.Delete(ctx, "go-life"), nil)
	equal(t, refusal(t, client.Delete(ctx, "go-life")).Code, "tensor_not_found")
}

func TestListingFollowsItsPages(t *testing.T) {
	client, all := live(t), []string{"go-page-a", "go-page-b", "go-page-c", "go-page-d", "go-page-e"}
	for _, name := range append(all, "go-pagf") {
		must(client.Upload(ctx, name, matrix))
	}
	listing := client.Tensors(ctx, ListOptions{Prefix: "go-page-", PageSize: 2})
	for range listing {
		break // it must stop cleanly, and start afresh the next time
	}
	equal(t, names(listing), all)
	equal(t, names(client.Tensors(ctx, ListOptions{Prefix: "go-page-", After: all[2]})), all[3:])
	var codes []string
	for _, err := range client.Tensors(ctx, ListOptions{PageSize: -1}) {
		codes = append(codes, refusal(t, err).Code)
	}
	equal(t, codes, []string{"invalid_field"})
}

func TestFiles(t *testing.T) {
	client, odd := live(t), "odd dir/50% +é?#&.npy"
	equal(t, names(client.Files(ctx, ListOptions{PageSize: 1})), []string{"grid.npy", odd, "tas.zarr", "z-packed"})
	equal(t, must(client.DescribeFile(ctx, odd)), Description{Name: odd, DType: "int64", Shape: []int{3}})
	tas := must(client.DescribeFile(ctx, "tas.zarr"))
	equal(t, []any{tas.Chunks, tas.FillValue, tas.Attributes["units"]}, []any{[]int{2}, json.Number("-9999"), "K"})
	sums := must(client.Execute(ctx, "sum", Args{"dimensions": 1}, File{Path: "grid.npy", Slice: "1:"}))
	equal(t, sums, NewTensor([]int64{22, 38}))
}

func TestGraph(t *testing.T) {
	graph := Graph{Inputs: map[string]Input{"x": matrix}, Steps: []GraphStep{
		Step{Name: "filled", Op: "countNonZero", Inputs: []string{"x"}, Args: Args{"dimensions": []int{0}}},
		Step{Name: "fullest", Op: "imax", Inputs: []string{"filled"}},
	}}
	want := map[string]Tensor{"filled": NewTensor([]int64{1, 1, 2}), "fullest": Scalar[int64](2)}
	equal(t, must(live(t).Graph(ctx, graph)), want)
	graph.Outputs = []string{"fullest"}
	delete(want, "filled")
	equal(t, must(live(t).Graph(ctx, graph)), want)
}

func TestEvaluate(t *testing.T) {
	inputs := map[string]Input{"x": matrix}
	equal(t, must(live(t).Evaluate(ctx, "sum(x != 0, dimensions=[0]) * 2", inputs)), NewTensor([]int64{2, 2, 4}))
	equal(t, must(live(t).Evaluate(ctx, "2 + 3", nil)), Scalar[int64](5))
	_, err := live(t).Evaluate(ctx, "x.sum()", inputs)
	equal(t, refusal(t, err).Code, "invalid_expression")
}

func TestABareNumberFollowsTheTensor(t *testing.T) {
	times := func(x Tensor, by Input) Tensor { return must(live(t).Execute(ctx, "multiply", nil, x, by)) }
	equal(t, times(Scalar[float32](3), Float(0.5)), Scalar[float32](1.5))
	equal(t, times(Scalar[int64](1), Int(1<<53+1)), Scalar[int64](1<<53+1))
	equal(t, times(Scalar[uint64](1), Uint(1<<63+1)), Scalar[uint64](1<<63+1))
	equal(t, times(Scalar[int64](3), Float(2)), Scalar(6.0))
	inputs := map[string]Input{"x": Scalar[float32](3), "zero": Int(0), "no": Bool(false)}
	equal(t, must(live(t).Evaluate(ctx, "where(no, x, zero)", inputs)), Scalar[float32](0))
}

func TestErrorHasTheProblemsFields(t *testing.T) {
	_, err := live(t).Execute(ctx, "imin", Args{"dimensions": 7}, matrix)
	refused := refusal(t, err)
	mentions(t, err, "422 invalid_axis at dimensions: ")
	if !strings.Contains(refused.Detail, "7") || refused.Title == "" || refused.RequestID == "" {
		t.Errorf("got %#v", refused)
	}
}

func TestKeyIsNeeded(t *testing.T) {
	_, err := NewClient(os.Getenv("OPSERVE_URL")).Ops(ctx)
	equal(t, refusal(t, err).Code, "unauthorized")
}

func TestNameCannotReachAnotherRoute(t *testing.T) {
	client := live(t)
	must(client.Upload(ctx, "go-safe", matrix))
	mentions(t, client.Delete(ctx, "go-safe?x"), "go-safe?x")
	for _, name := range []string{"", ".", "..", "go-safe/data"} {
		_, err := client.Describe(ctx, name)
		mentions(t, err, "cannot be a name")
	}
}

func TestDecodingAndWarnings(t *testing.T) {
	var warnings []string
	client, packed := live(t), File{Path: "z-packed"}
	WithWarnings(func(text string) { warnings = append(warnings, text) })(client)
	most := func(input Input) Tensor { return must(client.Execute(ctx, "max", Args{"dimensions": "time"}, input)) }
	equal(t, most(packed.WithDecode(true)), Scalar(2.0))
	equal(t, most(packed.WithDecode(false)), Scalar[int16](4))
	equal(t, most(packed), Scalar(2.0))
	both := map[string]Input{"a": packed.WithDecode(false), "b": packed.WithDecode(true)}
	equal(t, must(client.Evaluate(ctx, "a - b", both)), NewTensor([]float64{0.5, 2}))
	about := must(client.DescribeFile(ctx, packed.Path))
	equal(t, append(about.DimensionNames, about.DecodedDType), []string{"time", "float64"})
	equal(t, about.HasMissingValues, true)

	equal(t, names(client.Files(ctx, ListOptions{Prefix: "z-"})), []string{"z-packed"})
	var unreadable []Unreadable
	for each, err := range client.UnreadableFiles(ctx, ListOptions{}) {
		unreadable = append(unreadable, must(each, err))
	}
	equal(t, unreadable, []Unreadable{{"z-bad.npy", warnings[0]}})
}

func goesThroughTheStoreAndAFile(t *testing.T, client *Client, tensor Tensor) {
	ref := Ref{Name: "go-vector"}
	described, inputs := must(client.Upload(ctx, ref.Name, tensor)), map[string]Input{"x": ref}
	explained := must(client.Explain(ctx, Graph{Inputs: inputs, Steps: []GraphStep{Expression("y", "x")}}))
	equal(t, explained.Outputs["y"], Description{DType: tensor.DType, Shape: tensor.Shape})
	equal(t, must(client.Store(ctx, ref.Name, "x", inputs)), described)
	if tensor.DType != "bfloat16" {
		path := t.TempDir() + "/vector.npy"
		equal(t, client.DownloadFile(ctx, ref, path), nil)
		must(client.UploadFile(ctx, ref.Name, path))
	}
	equal(t, must(client.Download(ctx, ref)), tensor)
}

func TestAWriteCanDependOnTheVersionThatItReplaces(t *testing.T) {
	client := live(t)
	must(client.IfNoneMatch("*").Upload(ctx, "go-version", matrix))
	_, err := client.IfNoneMatch("*").Upload(ctx, "go-version", matrix)
	equal(t, refusal(t, err).Code, "precondition_failed")
	replacing := client.IfMatch(must(client.ETag(ctx, "go-version")))
	must(replacing.Store(ctx, "go-version", "1", nil))
	equal(t, refusal(t, replacing.Delete(ctx, "go-version")).Status, 412)
	equal(t, client.IfMatch(must(client.ETag(ctx, "go-version"))).Delete(ctx, "go-version"), nil)
}

func TestAStoredStepIsLeftOutOfTheOutputs(t *testing.T) {
	client, steps := live(t), []GraphStep{Expression("a", "x + 1").StoredAs("go-step"), Expression("b", "max(a)")}
	outputs := must(client.Graph(ctx, Graph{Inputs: map[string]Input{"x": matrix}, Steps: steps}))
	equal(t, outputs, map[string]Tensor{"b": Scalar[float32](6)})
	equal(t, client.Delete(ctx, "go-step"), nil)
	_, err := client.Execute(ctx, "sum", Args{"store": "go-step"}, matrix)
	mentions(t, err, "use Store")
}

func TestALateErrorOfLongWorkIsAnError(t *testing.T) {
	reports, zeros := 0, make([]int8, 20_000)
	inputs := map[string]Input{"a": NewTensor(zeros, len(zeros), 1), "b": NewTensor(zeros)}
	_, err := live(t).WithProgress(func(float64) { reports++ }).Evaluate(ctx, "gather(b, sum(a + b) + 99999)", inputs)
	refused := refusal(t, err)
	equal(t, []any{refused.Status, refused.Code, reports > 0}, []any{422, "invalid_data", true})
}
