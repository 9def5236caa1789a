package opserve

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// A Description tells of an upload or a file. Only a Zarr array has the last three fields.
type Description struct {
	Name       string
	DType      string
	Shape      []int
	Chunks     []int
	FillValue  any // a json.Number, a bool, "NaN", "Infinity", "-Infinity" or nil
	Attributes map[string]any
}

// ListOptions narrow a listing. The zero value lists everything.
type ListOptions struct {
	Prefix   string
	After    string // start after this name
	PageSize int    // how many entries each request fetches
}

// Upload keeps a tensor on the server, for use as a [Ref]. It replaces any other of that name.
func (c *Client) Upload(ctx context.Context, name string, t Tensor) (Description, error) {
	query := url.Values{"dtype": {t.DType}}
	for _, length := range t.Shape {
		query.Add("shape", strconv.Itoa(length))
	}
	put := call{method: http.MethodPut, path: []string{"tensors", name}, query: query, body: t.Data}
	return fetchJSON[Description](ctx, c, put)
}

// Describe returns an upload's dtype and shape.
func (c *Client) Describe(ctx context.Context, name string) (Description, error) {
	return fetchJSON[Description](ctx, c, call{method: http.MethodGet, path: []string{"tensors", name}})
}

// Download returns an upload's values, or a slice of them.
func (c *Client) Download(ctx context.Context, ref Ref) (Tensor, error) {
	path, query := []string{"tensors", ref.Name, "data"}, url.Values{"slice": {ref.Slice}}
	return fetchMsgpack[Tensor](ctx, c, call{method: http.MethodGet, path: path, query: query})
}

// Delete removes an upload.
func (c *Client) Delete(ctx context.Context, name string) error {
	_, err := c.send(ctx, call{method: http.MethodDelete, path: []string{"tensors", name}})
	return err
}

// DescribeFile describes an array under the server's --data.
func (c *Client) DescribeFile(ctx context.Context, path string) (Description, error) {
	return fetchJSON[Description](ctx, c, call{method: http.MethodGet, path: strings.Split("files/"+path, "/")})
}

// Tensors yields the uploads in order of name, fetched a page at a time. An error ends the sequence.
func (c *Client) Tensors(ctx context.Context, options ListOptions) iter.Seq2[Description, error] {
	return c.list(ctx, "tensors", options)
}

// Files yields the arrays under the server's --data, as [Client.Tensors] does the uploads.
func (c *Client) Files(ctx context.Context, options ListOptions) iter.Seq2[Description, error] {
	return c.list(ctx, "files", options)
}

func (c *Client) list(ctx context.Context, kind string, options ListOptions) iter.Seq2[Description, error] {
	type page struct {
		Tensors, Files []Description
		Next           string
	}
	return func(yield func(Description, error) bool) {
		query := url.Values{"prefix": {options.Prefix}, "after": {options.After}}
		if options.PageSize != 0 {
			query.Set("limit", strconv.Itoa(options.PageSize))
		}
		for {
			found, err := fetchJSON[page](ctx, c, call{method: http.MethodGet, path: []string{kind}, query: query})
			if err != nil {
				yield(Description{}, err)
				return
			}
			for _, entry := range append(found.Tensors, found.Files...) {
				if !yield(entry, nil) {
					return
				}
			}
			if found.Next == "" {
				return
			}
			query.Set("after", found.Next)
		}
	}
}
