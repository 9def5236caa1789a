package opserve

import (
	"context"
	"errors"
)

// A Match is the answer for one of the arrays that {n} in an input's name stands for.
type Match[Answer any] struct {
	Name   string // what {n} is
	Answer Answer
}

type match struct {
	Name    string            `msgpack:"name"`
	Outputs map[string]output `msgpack:"outputs"`
}

// GraphEach runs a graph once for each match of {n}, and returns their outputs in order of name.
func (c *Client) GraphEach(ctx context.Context, graph Graph) ([]Match[map[string]Tensor], error) {
	request := graph.request()
	if c.labels {
		request["labels"] = true
	}
	reply, err := result[struct {
		Matches []match `msgpack:"matches"`
	}](ctx, c, postTo("graph"), request)
	if err != nil {
		return nil, err
	}
	if reply.Matches == nil {
		return nil, errors.New("opserve: no input stands for several arrays; put {n} in the name of a File or a Ref")
	}
	matches := make([]Match[map[string]Tensor], len(reply.Matches))
	for i, each := range reply.Matches {
		matches[i].Name = each.Name
		matches[i].Answer, _ = tensorsOf(each.Outputs, nil)
	}
	return matches, nil
}

// EvaluateEach works out an expression for each match of a name such as "m.safetensors/{n}.weight".
func (c *Client) EvaluateEach(ctx context.Context, expression string, inputs map[string]Input) ([]Match[Tensor], error) {
	found, err := c.GraphEach(ctx, Graph{Inputs: inputs, Steps: []GraphStep{Expression(onlyStep, expression)}})
	var matches []Match[Tensor]
	for _, each := range found {
		matches = append(matches, Match[Tensor]{each.Name, each.Answer[onlyStep]})
	}
	return matches, err
}
