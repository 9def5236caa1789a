/** What `stats` and `diff` take and give. */
import type { DType } from "./tensor.js";
import type { Unreadable } from "./types.js";

/** A file or a folder under the server's --data, or an upload. With an empty name, it is all of them. */
export type Place = { file: string; decode?: boolean } | { ref: string };

/** The least, the mean, the greatest and the std are of the finite values, and null if there are none. */
export interface ArrayStats {
  name: string;
  dtype: DType;
  shape: number[];
  zeros: number;
  nans: number;
  infinities: number;
  least: number | bigint | null;
  mean: number | null;
  greatest: number | bigint | null;
  std: number | null;
  histogram: number[];
  /** It is a scalar that only describes a projection or a mesh. */
  isPlaceholder?: boolean;
}

export interface Stats {
  arrays: ArrayStats[];
  skipped: Unreadable[];
  /** The arrays of text beside the numbers. */
  leftOut?: string[];
}

/** Values agree if |a - b| <= atol + rtol * |b|. */
export interface DiffRules {
  atol?: number;
  rtol?: number;
  /** Names are paired without this start. */
  stripPrefix?: string;
  /** Equal values of other dtypes agree. */
  ignoreDtype?: boolean;
}

export interface ArrayDiff {
  name: string;
  /** In A and in B, if `stripPrefix` has paired two names. */
  names?: string[];
  verdict: "equal" | "close" | "different" | "skipped";
  differing?: number;
  largest?: number;
  at?: number[];
  relativeError?: number;
  onlyIn?: "A" | "B";
  shapes?: number[][];
  dtypes?: (DType | "text")[];
  units?: string[];
  dimensionNames?: (string | null)[][];
  coordinates?: { axis: string; position: number; values: (number | bigint | string)[] };
  /** Why it was skipped, or that its text differs. */
  detail?: string;
}

export interface Diff {
  arrays: ArrayDiff[];
}

/** JSON has only words for the numbers that are not finite. */
export function withNumbers<Reply extends Stats | Diff>(reply: Reply): Reply {
  for (const row of reply.arrays as unknown as Record<string, unknown>[]) {
    for (const key of ["mean", "std", "largest", "relativeError"]) {
      if (typeof row[key] === "string") row[key] = Number(row[key]);
    }
  }
  return reply;
}
