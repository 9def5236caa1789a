package opserve

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Labels are what a tensor's axes and values are called. Each field may be empty.
type Labels struct {
	DimensionNames []string               `msgpack:"dimensionNames,omitempty"` // empty for an axis that has none
	Coordinates    map[string]Coordinates `msgpack:"coordinates,omitempty"`    // by the axis's name
	Units          string                 `msgpack:"units,omitempty"`
	Calendar       string                 `msgpack:"calendar,omitempty"`
}

func (l Labels) isEmpty() bool {
	return len(l.DimensionNames) == 0 && len(l.Coordinates) == 0 && l.Units == "" && l.Calendar == ""
}

// WithLabels returns a client on the same connections whose answers have their [Labels].
func (c *Client) WithLabels() *Client {
	derived := *c
	derived.labels = true
	return &derived
}

// Coordinates are the values along one axis. One of the fields is set.
type Coordinates struct {
	Ints   []int64
	Floats []float64
	Text   []string // times are in ISO 8601
}

// MarshalMsgpack writes them as one list.
func (c Coordinates) MarshalMsgpack() ([]byte, error) {
	switch len(c.Ints) + len(c.Floats) + len(c.Text) {
	case len(c.Ints):
		return msgpack.Marshal(append([]int64{}, c.Ints...))
	case len(c.Floats):
		return msgpack.Marshal(c.Floats)
	case len(c.Text):
		return msgpack.Marshal(c.Text)
	}
	return nil, errors.New("opserve: Coordinates may have only one of Ints, Floats and Text")
}

// UnmarshalMsgpack reads a list of the server's.
func (c *Coordinates) UnmarshalMsgpack(list []byte) error { return c.read(list, msgpack.Unmarshal) }

// UnmarshalJSON reads a list of the server's.
func (c *Coordinates) UnmarshalJSON(list []byte) error { return c.read(list, json.Unmarshal) }

func (c *Coordinates) read(list []byte, unmarshal func([]byte, any) error) error {
	if *c = (Coordinates{}); unmarshal(list, &c.Ints) == nil {
		return nil
	}
	if *c = (Coordinates{}); unmarshal(list, &c.Text) == nil {
		return nil
	}
	*c = Coordinates{}
	var numbers []any // among which NaN and the infinities are text
	if err := unmarshal(list, &numbers); err != nil {
		return err
	}
	for _, each := range numbers {
		number, err := strconv.ParseFloat(fmt.Sprint(each), 64)
		if err != nil {
			return err
		}
		c.Floats = append(c.Floats, number)
	}
	return nil
}

// An output is a tensor as a reply has it.
type output struct {
	DType  string `msgpack:"dtype"`
	Shape  []int  `msgpack:"shape"`
	Data   data   `msgpack:"data"`
	Ref    string `msgpack:"ref"` // in place of the data, if it was stored
	Labels `msgpack:",inline"`
}

func (o output) tensor() Tensor {
	return Tensor{DType: o.DType, Shape: o.Shape, Data: o.Data.bytes, Text: o.Data.text, Labels: o.Labels}
}

// data is bytes, or a list of text.
type data struct {
	bytes []byte
	text  []string
}

func (d *data) DecodeMsgpack(decoder *msgpack.Decoder) error {
	code, err := decoder.PeekCode()
	if err != nil {
		return err
	}
	if msgpcode.IsBin(code) {
		return decoder.Decode(&d.bytes)
	}
	return decoder.Decode(&d.text)
}

func (d *data) UnmarshalJSON(value []byte) error {
	if value[0] == '[' {
		return json.Unmarshal(value, &d.text)
	}
	return json.Unmarshal(value, &d.bytes)
}
