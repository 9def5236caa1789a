package opserve

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// A Format is a kind of file that the server can answer with.
type Format string

const (
	CSV    Format = "text/csv"
	NetCDF Format = "application/x-netcdf"
)

var formatsBySuffix = map[string]Format{".csv": CSV, ".nc": NetCDF}

// Export streams a graph's outputs as a file, with their labels. Only the context bounds its time.
func (c *Client) Export(ctx context.Context, graph Graph, format Format, file io.Writer) (err error) {
	post := postTo("graph")
	if post.body, err = msgpack.Marshal(graph.request()); err != nil {
		return err
	}
	post.header = http.Header{"Accept": {string(format)}, "Content-Type": {msgpackType}}
	post.writes, post.isLong = graph.writes(), true
	post.read = func(response *http.Response) error {
		if found := response.Header.Get("Content-Type"); !strings.HasPrefix(found, string(format)) {
			return fmt.Errorf("opserve: the server answered with %s, and not %s; it may be too old for that", found, format)
		}
		return copyTo(file)(response)
	}
	_, err = c.send(ctx, post)
	return err
}

// ExportFile writes a graph's outputs to a .csv or .nc file, which is replaced only once all has arrived.
func (c *Client) ExportFile(ctx context.Context, graph Graph, path string) error {
	format, known := formatsBySuffix[strings.ToLower(filepath.Ext(path))]
	if !known {
		return fmt.Errorf("opserve: the name of %s must end in .csv or .nc, which gives its format", path)
	}
	return replaceFile(path, func(draft io.Writer) error { return c.Export(ctx, graph, format, draft) })
}

func copyTo(file io.Writer) func(*http.Response) error {
	return func(response *http.Response) error {
		_, err := io.Copy(file, response.Body)
		return err
	}
}
