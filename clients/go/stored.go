package opserve

import (
	"context"
	"io"
	"iter"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// A Description tells of an upload or a file. It has the fields after Shape if its format does.
type Description struct {
	Name       string
	DType      string
	Shape      []int
	Chunks     []int
	FillValue  any // a json.Number, a bool, "NaN", "Infinity", "-Infinity" or nil
	Attributes map[string]any

	DimensionNames []string // empty for an axis that has none
	Units          string
	Calendar       string
	Extents        map[string]Coordinates // each axis's first and last

	StoredDType  string
	DecodedDType string

	HasMissingValues bool // its NaNs are gaps, which reductions leave out
}

// An Unreadable is an array of a known format that the server cannot read.
type Unreadable struct {
	Name   string
	Detail string
}

// ListOptions narrow a listing. The zero value lists everything.
type ListOptions struct {
	Prefix   string
	After    string // start after this name
	PageSize int    // how many entries each request fetches
}

// Upload keeps a tensor on the server, for use as a [Ref]. It replaces any other of that name.
func (c *Client) Upload(ctx context.Context, name string, t Tensor) (Description, error) {
	put := call{method: http.MethodPut, path: []string{"tensors", name}, writes: true}
	if t.Labels.isEmpty() {
		put.body, put.query = t.Data, url.Values{"dtype": {t.DType}}
		for _, length := range t.Shape {
			put.query.Add("shape", strconv.Itoa(length))
		}
	} else {
		body, err := msgpack.Marshal(t)
		if err != nil {
			return Description{}, err
		}
		put.body, put.header = body, http.Header{"Accept": {"application/json"}, "Content-Type": {msgpackType}}
	}
	return fetchJSON[Description](ctx, c, put)
}

// UploadFile uploads a .npy file as it is read. Only the context bounds its time.
func (c *Client) UploadFile(ctx context.Context, name, path string) (Description, error) {
	file, err := os.Open(path)
	if err != nil {
		return Description{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Description{}, err
	}
	whole := io.NewSectionReader(file, 0, info.Size())
	put := call{method: http.MethodPut, path: []string{"tensors", name}, file: whole, isLong: true, writes: true}
	return fetchJSON[Description](ctx, c, put)
}

// DownloadFile writes an upload of any size as a .npy file. A file at path is replaced only once all has arrived,
// and keeps its mode. Only the context bounds its time.
func (c *Client) DownloadFile(ctx context.Context, ref Ref, path string) error {
	return replaceFile(path, func(draft io.Writer) error { return c.DownloadTo(ctx, ref, draft) })
}

// DownloadTo streams an upload in the .npy format, while it arrives. Only the context bounds its time.
func (c *Client) DownloadTo(ctx context.Context, ref Ref, file io.Writer) error {
	_, err := c.send(ctx, call{
		method: http.MethodGet,
		path:   []string{"tensors", ref.Name, "data"},
		query:  url.Values{"slice": {ref.Slice}},
		header: http.Header{"Accept": {"application/x-npy"}},
		isLong: true,
		read:   copyTo(file),
	})
	return err
}

// ETag returns what names an upload's present version, for [Client.IfMatch].
func (c *Client) ETag(ctx context.Context, name string) (tag string, err error) {
	read := func(response *http.Response) error {
		tag = response.Header.Get("ETag")
		_, err := io.Copy(io.Discard, response.Body)
		return err
	}
	_, err = c.send(ctx, call{method: http.MethodGet, path: []string{"tensors", name}, read: read})
	return tag, err
}

// IfMatch returns a client on the same connections whose writes fail with a 412 unless the upload has this ETag.
func (c *Client) IfMatch(tag string) *Client {
	derived := *c
	derived.ifMatch = &tag
	return &derived
}

// IfNoneMatch is the opposite of [Client.IfMatch]. With "*", writes fail if the upload exists.
func (c *Client) IfNoneMatch(tag string) *Client {
	derived := *c
	derived.ifNoneMatch = &tag
	return &derived
}

// Describe returns an upload's dtype and shape.
func (c *Client) Describe(ctx context.Context, name string) (Description, error) {
	return fetchJSON[Description](ctx, c, call{method: http.MethodGet, path: []string{"tensors", name}})
}

// Download returns an upload's values, or a slice of them.
func (c *Client) Download(ctx context.Context, ref Ref) (Tensor, error) {
	path, query := []string{"tensors", ref.Name, "data"}, url.Values{"slice": {ref.Slice}}
	if c.labels {
		query.Set("labels", "true")
	}
	found, err := fetchMsgpack[output](ctx, c, call{method: http.MethodGet, path: path, query: query})
	return found.tensor(), err
}

// Delete removes an upload.
func (c *Client) Delete(ctx context.Context, name string) error {
	_, err := c.send(ctx, call{method: http.MethodDelete, path: []string{"tensors", name}, writes: true})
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

// UnreadableFiles yields the arrays that [Client.Files] leaves out, and warns of.
func (c *Client) UnreadableFiles(ctx context.Context, options ListOptions) iter.Seq2[Unreadable, error] {
	return paged(ctx, c, "files", options, func(p page) []Unreadable { return p.Unreadable })
}

type page struct {
	Tensors, Files []Description
	Unreadable     []Unreadable
	Next           string
}

func (c *Client) list(ctx context.Context, kind string, options ListOptions) iter.Seq2[Description, error] {
	return paged(ctx, c, kind, options, func(p page) []Description {
		for _, each := range p.Unreadable {
			c.warn(each.Detail)
		}
		return append(p.Tensors, p.Files...)
	})
}

func paged[T any](ctx context.Context, c *Client, kind string, options ListOptions, of func(page) []T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		query := url.Values{"prefix": {options.Prefix}, "after": {options.After}}
		if options.PageSize != 0 {
			query.Set("limit", strconv.Itoa(options.PageSize))
		}
		for {
			found, err := fetchJSON[page](ctx, c, call{method: http.MethodGet, path: []string{kind}, query: query})
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, entry := range of(found) {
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
