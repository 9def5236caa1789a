// Call both functions from TypeScript: node build/main.js URL INPUTS
import { readFileSync } from "node:fs";

import { Client, type Tensor, tensor } from "opserve-client";

const [url, file] = process.argv.slice(2);
const inputs: Record<"logits" | "queries", number[][]> = JSON.parse(readFileSync(file, "utf8"));
const client = new Client(url, { apiKey: process.env.OPSERVE_API_KEY });

const matrix = (rows: number[][]) => tensor(Float32Array.from(rows.flat()), [rows.length, rows[0].length]);
const show = (name: string, { data }: Tensor, digits: number) =>
  console.log(name, ...[...data].map((each) => Number(each).toFixed(digits)));

const { classes, scores } = await client.call("classify", { logits: matrix(inputs.logits) });
show("classes", classes, 0);
show("scores", scores, 6);

const { rows, distances } = await client.call("nearest", { queries: matrix(inputs.queries), k: 3, module: 5 });
show("rows", rows, 0);
show("distances", distances, 6);
