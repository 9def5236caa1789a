// Prints a name and a request in hex on each line.
import { encode } from "@msgpack/msgpack";
import { pack, Packr } from "msgpackr";

const values = Float32Array.of(0, 1.5, 2, 3, 0, 5);
const bytes = new Uint8Array(values.buffer);
const sum = (data, more) => ({ op: "sum", inputs: [{ dtype: "float32", shape: [2, 3], data }], dimensions: [1], ...more });
const max = (value) => ({ op: "max", inputs: [{ dtype: "int64", data: [value] }] });

const requests = {
  "msgpack/typed_array": encode(sum(values)),
  "msgpack/subarray": encode(sum(Float32Array.of(9, ...values, 9).subarray(1, 7))),
  "msgpack/whole_floats": encode(sum([...values])),
  "msgpack/integers_as_floats": encode(sum(values), { forceIntegerToFloat: true }),
  "msgpack/undefined": encode(sum(values, { keepDims: undefined })),
  "msgpack/bigint": encode(max(2n ** 53n + 1n), { useBigInt64: true }),
  "msgpack/rounded_integer": encode(max(2 ** 53 + 1)),
  "msgpack/array_buffer": encode(sum(values.buffer)),
  "msgpackr/byte_view": pack(sum(bytes)),
  "msgpackr/whole_floats": pack(sum([...values])),
  "msgpackr/undefined": pack(sum(bytes, { keepDims: undefined })),
  "msgpackr/bigint": pack(max(2n ** 53n + 1n)),
  "msgpackr/no_records": new Packr({ useRecords: false }).pack(sum(bytes)),
  "msgpackr/records": new Packr().pack(sum(bytes)),
  "msgpackr/more_types": new Packr({ useRecords: false, moreTypes: true }).pack(sum(values)),
  "msgpackr/typed_array": pack(sum(values)),
};
for (const [name, body] of Object.entries(requests)) console.log(name, Buffer.from(body).toString("hex"));
