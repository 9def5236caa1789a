/** Requests as msgpack, and replies as JSON, with no number changed on the way. */
import { encode } from "@msgpack/msgpack";

import { fromBase64 } from "./events.js";
import { type DType, fromBytes, type Labels, type Tensor, type TextTensor, toBytes } from "./tensor.js";
import type { Arguments, Graph, Inputs, Operand } from "./types.js";

export function mapValues<From, To>(record: Record<string, From>, convert: (value: From) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, convert(value)]));
}

const fitsIn64Bits = (value: number | bigint) => value >= -(2n ** 63n) && value < 2n ** 64n;

/** The fields that are set. A null further in stays, since a condition that lost its value would compare with 0. */
const given = (fields: object) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value != null));

export function labelsOf({ dimensionNames, coordinates, units, calendar }: Labels): Labels {
  return given({ dimensionNames, coordinates, units, calendar });
}

export interface Output extends Labels {
  dtype: DType | "text";
  shape: number[];
  data: Uint8Array | string | (string | null)[];
  /** In place of data, for one that was stored. */
  ref?: string;
}

export function fromWire(output: Output, labels?: boolean): Tensor | TextTensor {
  const { dtype, shape, data } = output;
  if (dtype === "text") {
    if (!labels) throw new TypeError("The answer is of times or text. Ask for it with the option labels: true.");
    return { dtype, shape, data: data as (string | null)[], ...labelsOf(output) };
  }
  const bytes = typeof data === "string" ? fromBase64(data) : (data as Uint8Array);
  return { ...fromBytes(bytes, shape, dtype), ...labelsOf(output) };
}

/** A whole number is an integer even past 2^53, where a float would turn the int64 tensors beside it into floats. */
function operand(value: Inputs[string]): Inputs[string] {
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
  if ("toISOString" in value) return (value as Date).toISOString();
  if (ArrayBuffer.isView(value)) throw new TypeError("A typed array has no shape. Wrap it in tensor().");
  if ("data" in value && ArrayBuffer.isView(value.data)) {
    const source = value as Tensor;
    const coordinates = source.coordinates && mapValues(source.coordinates, (each) => Array.from(each, toWire));
    return given({ dtype: source.dtype, shape: source.shape, ...labelsOf(source), coordinates, data: toBytes(source) });
  }
  return mapValues({ ...value }, toWire);
}

export function packed(request: object): Uint8Array {
  return encode(toWire(given(request)), { useBigInt64: true, maxDepth: Infinity });
}

export function packedCall(op: string, inputs: readonly Operand[], args?: Arguments, labels?: boolean): Uint8Array {
  if (args?.store) throw new TypeError("This method returns values. To keep a result on the server, use store().");
  if (args?.labels) throw new TypeError("labels is an option, and goes after the op's arguments.");
  return packed({ ...args, labels: labels || undefined, op, inputs: inputs.map(operand) });
}

export function packedGraph(graph: Graph, labels?: boolean, floats?: boolean): Uint8Array {
  const steps = graph.steps.map((step) => given("op" in step ? { ...step, inputs: step.inputs?.map(operand) } : step));
  const inputs = mapValues(graph.inputs ?? {}, operand);
  return packed({ ...graph, labels: labels || undefined, floats: floats || undefined, inputs, steps });
}

/** The server knows which parameters are integers, so it can refuse a Number that may have been rounded. */
export function packedInputs(inputs: Inputs = {}, labels?: boolean): Uint8Array {
  return packed({ labels: labels || undefined, inputs: given(inputs) });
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
