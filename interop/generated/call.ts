// Calls the server at argv[2] through types that were generated from its OpenAPI document.
import createClient from "openapi-fetch";
import type { components, paths } from "./build/schema.js";

type Schemas = components["schemas"];

const client = createClient<paths, "application/json" | "application/problem+json">({ baseUrl: process.argv[2] });
const x: Schemas["Tensor"] = { dtype: "float32", shape: [2, 3], data: [0, 1, 2, 3, "NaN", 5] };

const counted = await client.POST("/v1/execute", {
  body: { op: "match_condition", inputs: [x], dimensions: [1], condition: { mode: "greater_than", value: 1.5 } },
});
const graph = await client.POST("/v1/graph", {
  body: { inputs: { x }, steps: [{ name: "total", op: "sum", inputs: ["x"], dimensions: [1] }] },
});
const entry = await client.GET("/v1/ops/{op}", { params: { path: { op: "argmin" } } });
const refused = await client.POST("/v1/execute", { body: { op: "imin", inputs: [x], dimensions: [2] } });

// @ts-expect-error: the types must be tight enough to catch a wrong field
const wrong: Schemas["ExecuteRequest"] = { op: "imin", axis: 1 };

console.log(
  JSON.stringify({
    counted: counted.data?.outputs[0],
    total: graph.data?.outputs?.total.data,
    name: entry.data?.name,
    refused: [refused.error?.code, refused.error?.field],
  }),
);
