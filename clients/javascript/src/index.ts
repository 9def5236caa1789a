export { Client } from "./client.js";
export { OpserveError } from "./error.js";
export { fromBytes, tensor, toBytes } from "./tensor.js";
export type { ArrayDiff, ArrayStats, Diff, DiffRules, Place, Stats } from "./surveys.js";
export type { DType, Labels, Tensor, TextTensor } from "./tensor.js";
export type { CallOptions, ClientOptions, WorkOptions, WriteOptions } from "./transport.js";
export type * from "./types.js";
