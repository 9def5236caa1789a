package opserve

import (
	"context"
	"net/http"
)

// A Signature is what one of the server's functions takes and gives.
type Signature struct {
	Name       string
	Summary    string
	Inputs     map[string]Description // DType and Shape, in which -1 is any size
	Parameters map[string]any         // each one's default: a json.Number, a bool or a string
	Outputs    []string
}

// Call calls one of the server's functions, and returns its outputs by name.
// The inputs are its tensors, and any of its parameters.
func (c *Client) Call(ctx context.Context, name string, inputs map[string]Input) (map[string]Tensor, error) {
	return tensorsOf(compute[map[string]output](ctx, c, postTo("functions", name), Args{"inputs": inputs}))
}

// Functions returns the functions that this client's key may call.
func (c *Client) Functions(ctx context.Context) ([]Signature, error) {
	get := call{method: http.MethodGet, path: []string{"functions"}}
	reply, err := fetchJSON[struct{ Functions []Signature }](ctx, c, get)
	return reply.Functions, err
}

// Function returns what one function takes and gives.
func (c *Client) Function(ctx context.Context, name string) (Signature, error) {
	return fetchJSON[Signature](ctx, c, call{method: http.MethodGet, path: []string{"functions", name}})
}
