package opserve

// An Input is a [Tensor], a [Ref], a [File], a [Text], or a bare number: an [Int], a [Uint], a [Float] or a [Bool].
type Input interface{ isInput() }

// A Ref names an upload.
type Ref struct {
	Name  string `msgpack:"ref"`
	Slice string `msgpack:"slice,omitempty"` // NumPy's basic slicing, such as "0:10,:,5"
}

// A File names an array under the server's --data.
type File struct {
	Path  string `msgpack:"file"`
	Slice string `msgpack:"slice,omitempty"` // as in Ref
	// Decode says whether to apply the fill value, scale and offset. With nil they are, but what is ambiguous is refused.
	Decode *bool `msgpack:"decode"`
}

// WithDecode returns the same file with Decode set.
func (f File) WithDecode(decode bool) File {
	f.Decode = &decode
	return f
}

// A bare number follows the dtype of the tensors beside it, whereas a [Scalar] has a dtype of its own.
type (
	Int   int64
	Uint  uint64
	Float float64
	Bool  bool
)

// A Text is a function's parameter, or in a graph a selection's bound, such as "2020-03".
type Text string

func (Tensor) isInput() {}
func (Ref) isInput()    {}
func (File) isInput()   {}
func (Int) isInput()    {}
func (Uint) isInput()   {}
func (Float) isInput()  {}
func (Bool) isInput()   {}
func (Text) isInput()   {}
