package opserve

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// A Place is a [File], whose path may be a folder's too, or a [Ref]. With no name, it is all the files or uploads.
type Place interface{ isPlace() }

func (Ref) isPlace()  {}
func (File) isPlace() {}

// A Number is kept as its text, since it may be a long integer or infinite. It is empty where there is none.
type Number string

// UnmarshalJSON reads a number, or the API's word for one that is not finite.
func (n *Number) UnmarshalJSON(text []byte) error {
	if string(text) != "null" {
		*n = Number(strings.Trim(string(text), `"`))
	}
	return nil
}

// Float64 returns the nearest float64.
func (n Number) Float64() (float64, error) { return strconv.ParseFloat(string(n), 64) }

// ArrayStats sums up one array. Least, Mean, Greatest, Std and Histogram are of its finite values.
type ArrayStats struct {
	Name, DType                string
	Shape                      []int
	Zeros, NaNs, Infinities    int64
	Least, Mean, Greatest, Std Number
	Histogram                  []int64
	IsPlaceholder              bool // a scalar that only describes a projection or a mesh
}

// Stats is what `opserve stats --json` prints.
type Stats struct {
	Arrays  []ArrayStats
	Skipped []Unreadable
	LeftOut []string // arrays of text
}

// An ArrayDiff says how two arrays compare. It has only the fields that apply.
type ArrayDiff struct {
	Name           string
	Names          []string // in A and in B, if StripPrefix has paired two names
	Verdict        string   // equal, close, different or skipped
	Differing      int64
	Largest        Number
	At             []int
	RelativeError  Number
	OnlyIn         string // A or B
	Shapes         [][]int
	DTypes, Units  []string
	DimensionNames [][]string
	Coordinates    *struct {
		Axis     string
		Position int
		Values   []any
	}
	Detail string // why it was skipped, or that its text differs
}

// A Diff is what `opserve diff --json` prints.
type Diff struct {
	Arrays []ArrayDiff
}

// DiffOptions say what counts as a difference. Values agree if |a - b| <= Atol + Rtol * |b|.
type DiffOptions struct {
	Atol, Rtol  float64
	StripPrefix string // names are paired without this start
	IgnoreDType bool   // equal values of other dtypes agree
}

// Stats sums up each array in a file, a folder or an upload.
func (c *Client) Stats(ctx context.Context, place Place) (Stats, error) {
	return survey[Stats](ctx, c, postTo("stats"), place)
}

// Diff compares two files, folders or uploads, array by array.
func (c *Client) Diff(ctx context.Context, a, b Place, options DiffOptions) (Diff, error) {
	return survey[Diff](ctx, c, postTo("diff"), Args{
		"a": a, "b": b, "atol": options.Atol, "rtol": options.Rtol,
		"stripPrefix": options.StripPrefix, "ignoreDtype": options.IgnoreDType,
	})
}

func survey[Reply any](ctx context.Context, c *Client, post call, request any) (reply Reply, err error) {
	if post.body, err = msgpack.Marshal(request); err != nil {
		return reply, err
	}
	if c.progress != nil {
		return fetchByEvents[Reply](ctx, c, post)
	}
	post.header = http.Header{"Accept": {"application/json"}, "Content-Type": {msgpackType}}
	return fetchJSON[Reply](ctx, c, post)
}
