import { getFloat16, setFloat16 } from "@petamoriken/float16";

/** The array that holds each dtype. Where dtypes share an array, the first is the default. */
const ARRAYS = {
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float32: Float32Array,
  float64: Float64Array,
  bool: Uint8Array,
  float16: Float32Array,
  bfloat16: Float32Array,
};

export type DType = keyof typeof ARRAYS;
type Data<D extends DType> = (typeof ARRAYS)[D]["prototype"];

/** What a tensor's axes and values are called. */
export interface Labels {
  readonly dimensionNames?: readonly (string | null)[];
  /** By the axis's name. An answer has times as ISO 8601 text. */
  readonly coordinates?: Readonly<Record<string, readonly (number | bigint | string | Date)[]>>;
  readonly units?: string;
  readonly calendar?: string;
}

/** An answer of times or text, in C order. Null stands for none. */
export interface TextTensor extends Labels {
  readonly dtype: "text";
  readonly shape: readonly number[];
  readonly data: readonly (string | null)[];
}

/** Values in C order. Testing `dtype` narrows the type of `data`. */
export type Tensor<D extends DType = DType> = {
  [Each in D]: { readonly dtype: Each; readonly shape: readonly number[]; readonly data: Data<Each> } & Labels;
}[D];

interface HalfFloat {
  get(view: DataView, offset: number): number;
  set(view: DataView, offset: number, value: number): void;
}

const scratch = new DataView(new ArrayBuffer(4));

const HALF_FLOATS: Partial<Record<DType, HalfFloat>> = {
  float16: {
    get: (view, offset) => getFloat16(view, offset, true),
    set: (view, offset, value) => setFloat16(view, offset, value, true),
  },
  // The upper half of a float32, rounded to the nearest with ties to even.
  bfloat16: {
    get(view, offset) {
      scratch.setUint32(0, view.getUint16(offset, true) << 16);
      return scratch.getFloat32(0);
    },
    set(view, offset, value) {
      scratch.setFloat32(0, value);
      const bits = scratch.getUint32(0);
      view.setUint16(offset, Number.isNaN(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >>> 16) & 1)) >>> 16, true);
    },
  },
};

// Not instanceof, which fails for an array from another frame or a test sandbox.
const holds = (dtype: DType, data: Data<DType>) => data[Symbol.toStringTag] === ARRAYS[dtype]?.name;

function checked({ dtype, shape, data }: { dtype: DType; shape: readonly number[]; data: Data<DType> }): Tensor {
  if (!holds(dtype, data)) throw new TypeError(`The data of a ${dtype} tensor cannot be a ${data.constructor.name}.`);
  const size = shape.reduce((product, length) => product * length, 1);
  if (size !== data.length) throw new RangeError(`Shape [${shape}] has ${size} values, but data has ${data.length}.`);
  return { dtype, shape, data } as Tensor;
}

/** A tensor that shares `data`. By default it is a vector of the array's own dtype; shape `[]` is a scalar. */
export function tensor(data: Data<DType>, shape: readonly number[] = [data.length], dtype?: DType): Tensor {
  dtype ??= (Object.keys(ARRAYS) as DType[]).find((each) => holds(each, data));
  if (!dtype) throw new TypeError(`Expected a typed array such as Float32Array, but got ${data.constructor.name}.`);
  return checked({ dtype, shape, data });
}

/** A tensor from a copy of little-endian, C-order bytes. */
export function fromBytes(bytes: Uint8Array, shape: readonly number[], dtype: DType): Tensor {
  if (!Object.hasOwn(ARRAYS, dtype)) throw new TypeError(`${dtype} is not a dtype. Use one of ${Object.keys(ARRAYS)}.`);
  // A typed array needs an aligned start, and a decoded msgpack bin may lie anywhere.
  const { buffer } = new Uint8Array(bytes);
  const half = HALF_FLOATS[dtype];
  if (!half) return checked({ dtype, shape, data: new ARRAYS[dtype](buffer) });
  const view = new DataView(buffer);
  const data = new Float32Array(new Uint16Array(buffer).length).map((_, index) => half.get(view, 2 * index));
  return checked({ dtype, shape, data });
}

/** Little-endian, C-order bytes: a view of `data`, except for the 16-bit floats, which are rounded into a copy. */
export function toBytes(source: Tensor): Uint8Array {
  const { dtype, data } = checked(source);
  const half = HALF_FLOATS[dtype];
  if (!half) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  const view = new DataView(new ArrayBuffer(2 * data.length));
  (data as Float32Array).forEach((value, index) => {
    half.set(view, 2 * index, value);
    if (Number.isFinite(value) && !Number.isFinite(half.get(view, 2 * index))) {
      throw new RangeError(`The value at index ${index} is too large for ${dtype}.`);
    }
  });
  return new Uint8Array(view.buffer);
}
