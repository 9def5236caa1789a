/** Requests as msgpack, and replies as JSON, with no number changed on the way. */
import { encode } from "@msgpack/msgpack";

import { type Tensor, toBytes } from "./tensor.js";
import type { Arguments, Graph, Operand } from "./types.js";

export function mapValues<From, To>(record: Record<string, From>, convert: (value: From) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, convert(value)]));
}

const fitsIn64Bits = (value: number | bigint) => value >= -(2n ** 63n) && value < 2n ** 64n;

/** The fields that are set. A null further in stays, since a condition that lost its value would compare with 0. */
const given = (fields: object) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value != null));

/** A whole number is an integer even past 2^53, where a float would turn the int64 tensors beside it into floats. */
function operand(value: Operand | string): Operand | string {
  return typeof value === "number" && Number.isInteger(value) && fitsIn64Bits(value) ? BigInt(value) : value;
}

function toWire(value: unknown): unknown {
  if (typeof value === "bigint" && !fitsIn64Bits(value)) {
    throw new RangeError(`${value} does not fit in 64 bits.`); // the encoder would wrap it
  }
  // The encoder writes a Number past 32 bits as a float. An argument past 2^53 may have been rounded already, so it
  // stays a float, which the server refuses where it needs an integer.
  if (typeof value === "number" && Number.isSafeInteger(value) && Math.abs(value) >= 2 ** 31) return BigInt(value);
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(toWire);
  if (ArrayBuffer.isView(value)) throw new TypeError("A typed array has no shape. Wrap it in tensor().");
  if ("data" in value && ArrayBuffer.isView(value.data)) {
    const source = value as Tensor;
    return { dtype: source.dtype, shape: source.shape, data: toBytes(source) };
  }
  return mapValues({ ...value }, toWire);
}

const packed = (request: object) => encode(toWire(given(request)), { useBigInt64: true, maxDepth: Infinity });

export function packedCall(op: string, inputs: readonly Operand[], args?: Arguments): Uint8Array {
  if (args?.store) throw new TypeError("This method returns values. To keep a result on the server, use store().");
  return packed({ ...args, op, inputs: inputs.map(operand) });
}

export function packedGraph(graph: Graph): Uint8Array {
  const steps = graph.steps.map((step) => given("op" in step ? { ...step, inputs: step.inputs?.map(operand) } : step));
  return packed({ ...graph, inputs: mapValues(graph.inputs ?? {}, operand), steps });
}

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** As JSON.parse, but an integer past 2^53 is a bigint. It passes through the parser as marked text. */
export function parseExactly(json: string) {
  const mark = `bigint ${Math.random()} `; // no attribute of a file will start with it
  const isUnsafe = (token: string) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  const marked = json.replace(STRING_OR_NUMBER, (token) => (isUnsafe(token) ? `"${mark}${token}"` : token));
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}
