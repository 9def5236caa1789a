package opserve

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"github.com/vmihailenco/msgpack/v5"
)

// Args are an op's arguments, by their names in the catalogue. A nil value is left out; false and 0 are values.
// A condition is text such as "greater_than:0.5", or Args such as {"mode": "greater_than", "value": 0.5}.
type Args map[string]any

// with returns the arguments that are set, together with a request's own fields.
func (args Args) with(fields Args) Args {
	merged := Args{}
	maps.Copy(merged, args)
	maps.Copy(merged, fields)
	maps.DeleteFunc(merged, func(_ string, value any) bool { return value == nil })
	return merged
}

// A Graph is several steps that run in one request.
type Graph struct {
	Inputs  map[string]Input
	Steps   []Step
	Outputs []string // nil: every step
}

// A Step is one op in a [Graph].
type Step struct {
	Name   string
	Op     string
	Inputs []string // names of the graph's inputs and of earlier steps
	Args   Args
}

// Expression returns a [Step] that is written as text, such as "max(abs(a - b))".
func Expression(name, text string) Step {
	return Step{Name: name, Args: Args{"expression": text}}
}

// StoredAs returns the same step, with its value kept as the upload of this name.
func (step Step) StoredAs(name string) Step {
	step.Args = step.Args.with(Args{"store": name})
	return step
}

// An Op is an entry of the catalogue.
type Op struct {
	Name            string
	Aliases         []string
	Family          string
	OpNum           *int // ND4J's number within the family, if it has one
	ONNXName        string
	TensorFlowNames []string
	Summary         string
	Inputs          struct {
		Counts []int
		DTypes []string
	}
	Returns   string
	Edges     string
	Gradient  string
	Arguments map[string]any // a JSON Schema
	Example   map[string]any // a JSON body for POST /v1/execute
}

func compute[Outputs any](ctx context.Context, c *Client, route string, request Args) (outputs Outputs, err error) {
	if store := request["store"]; store != nil && store != "" {
		return outputs, errors.New("opserve: this method returns values; use Store to keep a result on the server")
	}
	body, err := msgpack.Marshal(request)
	if err != nil {
		return outputs, err
	}
	type reply = struct {
		Outputs Outputs `msgpack:"outputs"`
	}
	fetch := fetchMsgpack[reply]
	if c.progress != nil {
		fetch = fetchByEvents[reply]
	}
	found, err := fetch(ctx, c, call{method: http.MethodPost, path: []string{route}, body: body})
	return found.Outputs, err
}

// Execute runs any op in the catalogue.
func (c *Client) Execute(ctx context.Context, op string, args Args, inputs ...Input) (Tensor, error) {
	outputs, err := compute[[]Tensor](ctx, c, "execute", args.with(Args{"op": op, "inputs": inputs}))
	if err != nil {
		return Tensor{}, err
	}
	if len(outputs) != 1 {
		return Tensor{}, fmt.Errorf("opserve: the reply has %d outputs, not 1", len(outputs))
	}
	return outputs[0], nil
}

// Gradient returns the gradient for each input. args["outputGradient"] is an [Input], and is ones by default.
func (c *Client) Gradient(ctx context.Context, op string, args Args, inputs ...Input) ([]Tensor, error) {
	return compute[[]Tensor](ctx, c, "gradient", args.with(Args{"op": op, "inputs": inputs}))
}

func (graph Graph) request() Args {
	steps := make([]Args, len(graph.Steps))
	for i, step := range graph.Steps {
		steps[i] = step.Args.with(Args{"name": step.Name, "op": step.Op, "inputs": step.Inputs})
	}
	return Args{"inputs": graph.Inputs, "steps": steps, "outputs": graph.Outputs}
}

type output struct {
	Tensor `msgpack:",inline"`
	Ref    string `msgpack:"ref"` // in place of the data, if it was stored
}

// Graph runs a graph and returns its outputs by name, apart from those that are stored.
func (c *Client) Graph(ctx context.Context, graph Graph) (map[string]Tensor, error) {
	outputs, err := compute[map[string]output](ctx, c, "graph", graph.request())
	if err != nil {
		return nil, err
	}
	tensors := map[string]Tensor{}
	for name, each := range outputs {
		if each.Ref == "" {
			tensors[name] = each.Tensor
		}
	}
	return tensors, nil
}

const onlyStep = "the expression"

// Evaluate works out an expression such as "max(abs(a - b))", whose names are the keys of inputs.
func (c *Client) Evaluate(ctx context.Context, expression string, inputs map[string]Input) (Tensor, error) {
	outputs, err := c.Graph(ctx, Graph{Inputs: inputs, Steps: []Step{Expression(onlyStep, expression)}})
	return outputs[onlyStep], err
}

// Store works out an expression, and keeps its value on the server as a [Ref] of this name, whatever its size.
func (c *Client) Store(ctx context.Context, name, expression string, inputs map[string]Input) (Description, error) {
	if name == "" {
		return Description{}, errors.New(`opserve: "" cannot be a name`)
	}
	graph := Graph{Inputs: inputs, Steps: []Step{Expression(onlyStep, expression).StoredAs(name)}}
	outputs, err := compute[map[string]output](ctx, c, "graph", graph.request())
	kept := outputs[onlyStep]
	return Description{Name: kept.Ref, DType: kept.DType, Shape: kept.Shape}, err
}

// An Explanation is what a [Graph] would give and take.
type Explanation struct {
	Outputs map[string]Description // DType and Shape, in which a length of -1 depends on the data
	Passes  map[string]int         // the most times that each input is read
	Memory  int64                  // the most bytes that the work would hold
}

// Explain tells of a graph without running it.
func (c *Client) Explain(ctx context.Context, graph Graph) (Explanation, error) {
	body, err := msgpack.Marshal(graph.request())
	if err != nil {
		return Explanation{}, err
	}
	header := http.Header{"Accept": {"application/json"}, "Content-Type": {msgpackType}}
	post := call{method: http.MethodPost, path: []string{"explain"}, header: header, body: body}
	return fetchJSON[Explanation](ctx, c, post)
}

// Ops returns the catalogue.
func (c *Client) Ops(ctx context.Context) ([]Op, error) {
	reply, err := fetchJSON[struct{ Ops []Op }](ctx, c, call{method: http.MethodGet, path: []string{"ops"}})
	return reply.Ops, err
}

// Op returns one entry of the catalogue, by name or alias.
func (c *Client) Op(ctx context.Context, name string) (Op, error) {
	return fetchJSON[Op](ctx, c, call{method: http.MethodGet, path: []string{"ops", name}})
}
