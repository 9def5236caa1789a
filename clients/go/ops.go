package opserve

import (
	"context"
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
	body, err := msgpack.Marshal(request)
	if err != nil {
		return outputs, err
	}
	reply, err := fetchMsgpack[struct {
		Outputs Outputs `msgpack:"outputs"`
	}](ctx, c, call{method: http.MethodPost, path: []string{route}, body: body})
	return reply.Outputs, err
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

// Graph runs a graph and returns its outputs by name.
func (c *Client) Graph(ctx context.Context, graph Graph) (map[string]Tensor, error) {
	steps := make([]Args, len(graph.Steps))
	for i, step := range graph.Steps {
		steps[i] = step.Args.with(Args{"name": step.Name, "op": step.Op, "inputs": step.Inputs})
	}
	request := Args{"inputs": graph.Inputs, "steps": steps, "outputs": graph.Outputs}
	return compute[map[string]Tensor](ctx, c, "graph", request)
}

// Evaluate works out an expression such as "max(abs(a - b))", whose names are the keys of inputs.
func (c *Client) Evaluate(ctx context.Context, expression string, inputs map[string]Input) (Tensor, error) {
	step := Expression("the expression", expression)
	outputs, err := c.Graph(ctx, Graph{Inputs: inputs, Steps: []Step{step}})
	return outputs[step.Name], err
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
