// Prints a name and a request in hex on each line.
package main

import (
	"encoding/binary"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"
)

type Tensor struct {
	DType     string
	Shape     []int
	Data      any
	ByteOrder string
}

type Condition struct {
	Mode       int
	Value, Eps float64
}

// Request serves every op, so most of its fields hold zero values.
type Request struct {
	Op            string
	Inputs        []Tensor
	Dimensions    []int
	KeepDims      bool
	BiasCorrected bool
	Offset        int
	Datatype      string
	Condition     *Condition
}

func must(data []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return data
}

func sum(shape []int, data any, dimensions ...int) Request {
	return Request{Op: "sum", Inputs: []Tensor{{DType: "float32", Shape: shape, Data: data}}, Dimensions: dimensions}
}

func main() {
	values := []float32{0, 1.5, 2, 3, 0, 5}
	raw := must(binary.Append(nil, binary.LittleEndian, values))
	unset := sum([]int{2, 3}, raw, 1)
	unset.Condition = &Condition{}
	for name, request := range map[string]Request{
		"untagged_fields": sum([]int{2, 3}, raw, 1),
		"float_slice":     sum([]int{2, 3}, values, 1),
		"nil_shape":       sum(nil, raw[4:8]),
		"nil_data":        sum([]int{2, 0}, []byte(nil), 1),
		"int64":           {Op: "max", Inputs: []Tensor{{DType: "int64", Data: []int64{1<<53 + 1}}}},
		"string_data":     sum([]int{2, 3}, string(raw), 1),
		"zero_condition":  unset,
	} {
		fmt.Printf("%s %x\n", name, must(msgpack.Marshal(request)))
	}
}
