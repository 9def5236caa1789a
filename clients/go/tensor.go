package opserve

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"
)

// A Tensor holds its values as little-endian bytes in C order. [NewTensor] and [Values] convert slices.
type Tensor struct {
	DType string `msgpack:"dtype"`
	Shape []int  `msgpack:"shape"` // empty for a scalar
	Data  []byte `msgpack:"data"`
	// Text takes the place of Data in an answer of times or text, whose DType is "text". It is empty where there is none.
	Text   []string `msgpack:"-"`
	Labels `msgpack:",inline"`
}

// BFloat16 is the upper half of a float32's bits.
type BFloat16 uint16

// Float32 returns the same value, exactly.
func (b BFloat16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }

// Element has one Go type for each dtype.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 |
		float16.Float16 | BFloat16 | float32 | float64
}

func dtypeOf[T Element]() string {
	var zero T
	switch any(zero).(type) {
	case float16.Float16:
		return "float16"
	case BFloat16:
		return "bfloat16"
	}
	return fmt.Sprintf("%T", zero)
}

// NewTensor copies values, which are in C order. Without a shape it makes a vector.
// The server refuses a shape that does not fit the values.
func NewTensor[T Element](values []T, shape ...int) Tensor {
	if shape == nil {
		shape = []int{len(values)}
	}
	data, _ := binary.Append([]byte{}, binary.LittleEndian, values) // it fails only for types of no fixed size
	return Tensor{DType: dtypeOf[T](), Shape: slices.Clone(shape), Data: data}
}

// Scalar makes a tensor of rank 0.
func Scalar[T Element](value T) Tensor { return NewTensor([]T{value}, []int{}...) }

// Values copies a tensor's values out in C order. T must be the type of its dtype.
func Values[T Element](t Tensor) ([]T, error) {
	if want := dtypeOf[T](); t.DType != want {
		return nil, fmt.Errorf("opserve: the tensor's dtype is %q, not %q", t.DType, want)
	}
	size := 1
	for _, length := range t.Shape {
		size *= length
	}
	if size*binary.Size(*new(T)) != len(t.Data) {
		return nil, fmt.Errorf("opserve: %d bytes do not fit %s of shape %v", len(t.Data), t.DType, t.Shape)
	}
	values := make([]T, size)
	_, err := binary.Decode(t.Data, binary.LittleEndian, values)
	return values, err
}
