import type { DType, Tensor, TextTensor } from "./tensor.js";
import type { CallOptions } from "./transport.js";

/**
 * Inline values, an upload, or an array under the server's --data. A slice is NumPy's, such as `0:10,:,5`.
 * `decode` applies a file's fill value, scale and offset. Left unset, it does so too, but what is ambiguous is refused.
 */
export type Input = Tensor | { ref: string; slice?: string } | { file: string; slice?: string; decode?: boolean };

/** An input, or a bare number, which follows the dtype of the tensors beside it. */
export type Operand = Input | number | bigint | boolean;

/** By name. Text or a date is a function's parameter, or in a graph a selection's bound. */
export type Inputs = Readonly<Record<string, Operand | string | Date>>;

export interface LabelOptions<Labelled extends boolean = boolean> {
  /** Whether answers have their labels. Only then may one be of times or text. */
  labels?: Labelled;
}

export type Answer<Labelled extends boolean> = Labelled extends true ? Tensor | TextTensor : Tensor;

export type Format = "csv" | "netcdf";

type Coordinate = number | bigint | string | Date;

/** One coordinate, a list of them, or a range that includes both ends. */
export type Selection = Coordinate | readonly Coordinate[] | { from?: Coordinate; to?: Coordinate };

export type Condition =
  | string
  | { mode: string | number; value?: number | bigint; eps?: number }
  | { and: readonly Condition[] }
  | { or: readonly Condition[] }
  | { not: Condition };

/** An op's arguments, by their names in the catalogue. Those that are undefined or null are left out. */
export interface Arguments {
  /** Numbers, or the names of axes. */
  dimensions?: number | string | readonly (number | string)[];
  keepDims?: boolean;
  condition?: Condition;
  /** What to group by, such as `time.month`. */
  by?: string;
  /** For `sel`, by the axis's name. */
  at?: Readonly<Record<string, Selection>>;
  [name: string]: unknown;
}

export interface Step extends Arguments {
  name: string;
  op: string;
  /** Names of the graph's inputs and of earlier steps, or bare numbers. */
  inputs?: readonly (string | number | bigint | boolean)[];
  /** Keep its value as the upload of this name. It is then left out of the outputs. */
  store?: string;
}

/** A step that is written as text, such as `max(abs(a - b))`. */
export interface ExpressionStep {
  name: string;
  expression: string;
  store?: string;
}

export interface Graph<Output extends string = string> {
  inputs?: Inputs;
  steps: readonly (Step | ExpressionStep)[];
  /** By default, every step. */
  outputs?: readonly Output[];
}

/** What one of the server's functions takes and gives. */
export interface Signature {
  name: string;
  summary: string;
  /** A length of -1 is any size. */
  inputs: Record<string, { dtype: DType; shape: number[] }>;
  /** Each one's default. */
  parameters: Record<string, number | bigint | boolean | string>;
  outputs: string[];
}

export interface Explanation {
  /** A length of -1 depends on the data. */
  outputs: Record<string, { dtype: DType | "text"; shape: number[] }>;
  /** The most times that each input is read. */
  passes: Record<string, number>;
  /** The most bytes that the work would hold. */
  memory: number;
}

/** An upload or a file. It has the optional fields if its format does. */
export interface Description {
  name: string;
  dtype: DType;
  shape: number[];
  chunks?: number[];
  /** Here and in `attributes`, an integer past 2^53 is a bigint. */
  fillValue?: number | bigint | boolean | "NaN" | "Infinity" | "-Infinity" | null;
  attributes?: Record<string, unknown>;
  dimensionNames?: (string | null)[];
  units?: string;
  calendar?: string;
  /** Each axis's first and last coordinate. */
  extents?: Record<string, (number | bigint | string)[]>;
  storedDtype?: string;
  decodedDtype?: DType;
  /** Its NaNs are gaps, which reductions leave out. */
  hasMissingValues?: boolean;
}

/** An array of a known format that the server cannot read, and why. */
export interface Unreadable {
  name: string;
  detail: string;
}

export interface ListOptions extends CallOptions {
  prefix?: string;
  /** Start after this name. */
  after?: string;
  /** How many entries each request fetches. */
  pageSize?: number;
}

export interface Op {
  name: string;
  aliases: string[];
  family: string;
  opNum: number | null;
  onnxName: string | null;
  tensorflowNames: string[];
  summary: string;
  inputs: { counts: number[]; dtypes: DType[] };
  returns: string;
  edges: string;
  gradient: string;
  /** A JSON Schema. */
  arguments: Record<string, unknown>;
  /** A JSON body for POST /v1/execute. */
  example: Record<string, unknown>;
}
