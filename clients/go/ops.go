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
// The op sel takes Args{"at": Args{"lat": Args{"from": -5, "to": 5}, "time": "2020-03"}}.
// A nil inside a condition is sent, so that the server refuses a condition that has lost its value.
type Args map[string]any

// with returns the arguments that are set, together with a request's own fields.
func (args Args) with(fields Args) Args {
	merged := Args{}
	maps.Copy(merged, args)
	maps.Copy(merged, fields)
	maps.DeleteFunc(merged, func(_ string, value any) bool { return value == nil })
	return merged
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

func postTo(path ...string) call {
	return call{method: http.MethodPost, path: path}
}

func compute[Outputs any](ctx context.Context, c *Client, post call, request Args) (outputs Outputs, err error) {
	if store := request["store"]; store != nil && store != "" {
		return outputs, errors.New("opserve: this method returns values; use Store to keep a result on the server")
	}
	if c.labels {
		request["labels"] = true
	}
	found, err := result[struct {
		Outputs Outputs `msgpack:"outputs"`
		Matches []match `msgpack:"matches"`
	}](ctx, c, post, request)
	if found.Matches != nil {
		return outputs, errors.New("opserve: an input has {n} in its name; use EvaluateEach or GraphEach")
	}
	return found.Outputs, err
}

// result posts a request, and reports its progress if the client does that.
func result[Reply any](ctx context.Context, c *Client, post call, request Args) (reply Reply, err error) {
	if post.body, err = msgpack.Marshal(request); err != nil {
		return reply, err
	}
	if c.progress != nil {
		return fetchByEvents[Reply](ctx, c, post)
	}
	return fetchMsgpack[Reply](ctx, c, post)
}

// Execute runs any op in the catalogue.
func (c *Client) Execute(ctx context.Context, op string, args Args, inputs ...Input) (Tensor, error) {
	outputs, err := compute[[]output](ctx, c, postTo("execute"), args.with(Args{"op": op, "inputs": inputs}))
	if err != nil {
		return Tensor{}, err
	}
	if len(outputs) != 1 {
		return Tensor{}, fmt.Errorf("opserve: the reply has %d outputs, not 1", len(outputs))
	}
	return outputs[0].tensor(), nil
}

// Gradient returns the gradient for each input. args["outputGradient"] is an [Input], and is ones by default.
func (c *Client) Gradient(ctx context.Context, op string, args Args, inputs ...Input) ([]Tensor, error) {
	outputs, err := compute[[]output](ctx, c, postTo("gradient"), args.with(Args{"op": op, "inputs": inputs}))
	var tensors []Tensor
	for _, each := range outputs {
		tensors = append(tensors, each.tensor())
	}
	return tensors, err
}

func (c *Client) outputsOf(ctx context.Context, graph Graph) (map[string]output, error) {
	post := postTo("graph")
	post.writes = graph.writes()
	return compute[map[string]output](ctx, c, post, graph.request())
}

// Graph runs a graph and returns its outputs by name, apart from those that are stored.
func (c *Client) Graph(ctx context.Context, graph Graph) (map[string]Tensor, error) {
	return tensorsOf(c.outputsOf(ctx, graph))
}

func tensorsOf(outputs map[string]output, err error) (map[string]Tensor, error) {
	if err != nil {
		return nil, err
	}
	tensors := map[string]Tensor{}
	for name, each := range outputs {
		if each.Ref == "" {
			tensors[name] = each.tensor()
		}
	}
	return tensors, nil
}

const onlyStep = "the expression"

// Evaluate works out an expression such as "max(abs(a - b))", whose names are the keys of inputs.
func (c *Client) Evaluate(ctx context.Context, expression string, inputs map[string]Input) (Tensor, error) {
	outputs, err := c.Graph(ctx, Graph{Inputs: inputs, Steps: []GraphStep{Expression(onlyStep, expression)}})
	return outputs[onlyStep], err
}

// Store works out an expression, and keeps its value on the server as a [Ref] of this name, whatever its size.
func (c *Client) Store(ctx context.Context, name, expression string, inputs map[string]Input) (Description, error) {
	if name == "" {
		return Description{}, errors.New(`opserve: "" cannot be a name`)
	}
	graph := Graph{Inputs: inputs, Steps: []GraphStep{Expression(onlyStep, expression).StoredAs(name)}}
	outputs, err := c.outputsOf(ctx, graph)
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
