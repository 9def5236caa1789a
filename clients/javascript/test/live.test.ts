// Against the server that interop/test_clients.py starts.
import assert from "node:assert/strict";
import { openAsBlob, readFileSync } from "node:fs";
import { test } from "node:test";

import { Client, type Description, type DType, fromBytes, OpserveError, tensor, toBytes } from "opserve-client";
import { fileAt } from "opserve-client/node";

const url = process.env.OPSERVE_URL ?? assert.fail("Set OPSERVE_URL, or run: make interop");
const client = new Client(url, { apiKey: process.env.OPSERVE_API_KEY });
const matrix = tensor(Float32Array.of(0, 1, 2, 3, 0, 5), [2, 3]);
const int64 = (...values: number[]) => tensor(BigInt64Array.from(values, BigInt));

async function names(listing: AsyncIterable<Description>) {
  const found = [];
  for await (const { name } of listing) found.push(name);
  return found;
}

// JSON.parse would round the long integers, so they pass through it as marked text.
const { cases } = JSON.parse(
  readFileSync("../vectors.json", "utf8").replace(/(?<=: )-?\d{16,}(?=[,}])/g, '"$&n"'),
  (_, value) => (typeof value === "string" && /^-?\d+n$/.test(value) ? BigInt(value.slice(0, -1)) : value),
);
const read = ({ dtype, shape, hex }: { dtype: DType; shape: number[]; hex: string }) =>
  fromBytes(Buffer.from(hex, "hex"), shape, dtype);

for (const { name, op, inputs, arguments: args, output, error } of cases) {
  test(`vector: ${name}`, async () => {
    const call = client.execute(op, inputs.map(read), args);
    const shares: number[] = [];
    const slowly = () => client.execute(op, inputs.map(read), args, { onProgress: (done) => shares.push(done) });
    if (error) return assert.rejects(call, error).then(() => assert.rejects(slowly, error));
    const result = await call;
    assert.deepEqual([await slowly(), shares.at(-1)], [result, 1]);
    const hex = Buffer.from(toBytes(result)).toString("hex");
    assert.deepEqual({ dtype: result.dtype, shape: result.shape, hex }, output);
    await client.upload("js-vector", result);
    const { dtype, shape } = result;
    const inGraph = { x: { ref: "js-vector" } };
    const { outputs } = await client.explain({ inputs: inGraph, steps: [{ name: "y", expression: "x" }] });
    assert.deepEqual(outputs, { y: { dtype, shape } });
    assert.deepEqual(await client.store("js-vector", "x", inGraph), { name: "js-vector", dtype, shape });
    if (dtype !== "bfloat16") {
      await client.downloadFile("js-vector", fileAt("build/vector.npy"));
      await client.uploadFile("js-vector", await openAsBlob("build/vector.npy"));
    }
    assert.deepEqual(await client.download("js-vector"), result);
  });
}

test("each kind of typed array means the same to the server", async () => {
  const kinds = [Int8Array, Int16Array, Int32Array, Uint8Array, Uint16Array, Uint32Array, Float32Array, Float64Array];
  const arrays = [...kinds.map((kind) => new kind([-3])), BigInt64Array.of(-3n), BigUint64Array.of(2n ** 63n)];
  for (const data of arrays) {
    const result = await client.execute("cast", [tensor(data)], { datatype: "float64" });
    assert.deepEqual(result.data, Float64Array.of(Number(data[0])));
  }
});

test("a subarray sends only its own values", async () => {
  const result = await client.execute("sum", [tensor(Int32Array.of(100, 1, 2, 100).subarray(1, 3))]);
  assert.ok(result.dtype === "int64");
  assert.equal(result.data[0]! + 1n, 4n); // compiles only if dtype narrows data
});

for (const datatype of ["float16", "bfloat16"] as const) {
  test(`${datatype} is widened and rounded as the server does it`, async () => {
    const patterns = Uint16Array.from({ length: 2 ** 16 }, (_, bits) => bits);
    const every = fromBytes(new Uint8Array(patterns.buffer), [2 ** 16], datatype);
    const widened = await client.execute("cast", [every], { datatype: "float32" });
    assert.deepEqual([...widened.data], [...every.data]);

    const finite = (every.data as Float32Array).filter(Number.isFinite).sort();
    for (const share of [0.25, 0.5, 0.75]) {
      const between = finite.subarray(1).map((high, index) => high * share + finite[index]! * (1 - share));
      const rounded = await client.execute("cast", [tensor(between)], { datatype });
      assert.deepEqual(toBytes(tensor(between, undefined, datatype)), toBytes(rounded));
    }
  });
}

test("gradients", async () => {
  const [x, y] = [tensor(Float64Array.of(1, 2)), tensor(Float64Array.of(3, 4))];
  assert.deepEqual(await client.gradient("dot", [x, y]), [y, x]);
  const [scaled] = await client.gradient("sum", [x], { outputGradient: tensor(Float64Array.of(7), []) });
  assert.deepEqual(scaled, tensor(Float64Array.of(7, 7)));
});

test("the catalogue", async () => {
  const imin = await client.op("argmin");
  assert.deepEqual([imin.name, imin.opNum, imin.inputs.counts], ["imin", 1, [1, 2]]);
  assert.deepEqual((await client.ops()).find(({ name }) => name === "imin"), imin);
});

test("an upload's life", async () => {
  const description = { name: "js-life", dtype: "float32", shape: [2, 3] };
  assert.deepEqual(await client.upload("js-life", matrix), description);
  assert.deepEqual(await client.describe("js-life"), description);
  assert.deepEqual(await client.download("js-life", { slice: "1, ::+2" }), tensor(Float32Array.of(3, 5)));
  const sliced = { ref: "js-life", slice: ":,1:" };
  assert.deepEqual(await client.execute("countNonZero", [sliced], { dimensions: 1 }), int64(2, 1));
  await client.delete("js-life");
  await assert.rejects(client.describe("js-life"), { status: 404, code: "tensor_not_found" });
});

test("a listing follows its pages", async () => {
  const all = ["a", "b", "c", "d", "e"].map((letter) => `js-page-${letter}`);
  for (const name of [...all, "js-pagf"]) await client.upload(name, matrix);
  assert.deepEqual(await names(client.tensors({ prefix: "js-page-", pageSize: 2 })), all);
  assert.deepEqual(await names(client.tensors({ prefix: "js-page-", after: all[2] })), all.slice(3));
});

test("files", async () => {
  const odd = "odd dir/50% +é?#&.npy";
  assert.deepEqual(await names(client.files({ pageSize: 1 })), ["grid.npy", odd, "tas.zarr", "z-packed"]);
  assert.deepEqual(await client.describeFile(odd), { name: odd, dtype: "int64", shape: [3] });
  const { chunks, fillValue, attributes } = await client.describeFile("tas.zarr");
  assert.deepEqual([chunks, fillValue, attributes], [[2], -9999, { units: "K" }]);
  assert.deepEqual(await client.execute("sum", [{ file: "grid.npy", slice: "1:" }], { dimensions: 1 }), int64(22, 38));
});

test("a graph", async () => {
  const steps = [
    { name: "filled", op: "countNonZero", inputs: ["data"], dimensions: [0] },
    { name: "fullest", op: "imax", inputs: ["filled"], keepDims: true },
  ];
  const inputs = { data: matrix };
  assert.deepEqual(await client.graph({ inputs, steps }), { filled: int64(1, 1, 2), fullest: int64(2) });
  assert.deepEqual(await client.graph({ inputs, steps, outputs: ["fullest"] }), { fullest: int64(2) });
});

test("an expression", async () => {
  assert.deepEqual(await client.evaluate("sum(x != 0, dimensions=[0]) * n", { x: matrix, n: 2n }), int64(2, 2, 4));
  await assert.rejects(client.evaluate("x.sum()", { x: matrix }), { code: "invalid_expression" });
});

test("a bare number follows the tensor", async () => {
  const half = await client.execute("multiply", [tensor(Float32Array.of(1, 3)), 0.5]);
  assert.deepEqual(half, tensor(Float32Array.of(0.5, 1.5)));
});

test("a whole Number is an integer", async () => {
  const x = tensor(BigInt64Array.of(2n ** 53n + 1n));
  for (const n of [2 ** 32, -(2 ** 31) - 1, 2 ** 53 - 1, 1.7e18]) {
    const sum = tensor(BigInt64Array.of(2n ** 53n + 1n + BigInt(n)));
    assert.deepEqual(await client.execute("add", [x, n]), sum);
    assert.deepEqual(await client.evaluate("x + n", { x, n }), sum);
    const steps = [{ name: "sum", op: "add", inputs: ["x", n] }];
    assert.deepEqual(await client.graph({ inputs: { x }, steps }), { sum });
  }
  assert.equal((await client.execute("add", [x, 1e30])).dtype, "float64");
});

test("a condition whose value is undefined is refused", async () => {
  const condition = { mode: "equals", value: undefined };
  await assert.rejects(client.execute("sum", [matrix], { condition }), { code: "invalid_condition" });
});

test("an error has the problem's fields", async () => {
  const error = await client.execute("imin", [matrix], { dimensions: [7] }).catch((thrown) => thrown);
  assert.ok(error instanceof OpserveError);
  assert.match(error.message, /^422 invalid_axis at dimensions: .*7/);
  assert.match(error.title, /^Unprocessable/);
  assert.ok(error.requestId);
});

test("the key is needed", () => assert.rejects(new Client(url).ops(), { status: 401, code: "unauthorized" }));

test("a name cannot reach another route", async () => {
  await client.upload("js-safe", matrix);
  await assert.rejects(client.delete("js-safe?x"), { status: 404, detail: /js-safe\?x/ });
  for (const name of ["", ".", "..", "js-safe/data"]) await assert.rejects(client.describe(name), RangeError);
  await assert.rejects(client.describeFile("../tensors/js-safe"), RangeError);
});

test("what would be misread is refused", async () => {
  assert.throws(() => tensor(Float32Array.of(1, 2), [3]), /has 3 values, but data has 2/);
  assert.throws(() => tensor([1, 2] as never), /Expected a typed array/);
  assert.throws(() => tensor(Uint16Array.of(1), [1], "float16"), /cannot be a Uint16Array/);
  assert.throws(() => toBytes(tensor(Float32Array.of(1, 1e5), [2], "float16")), /index 1 is too large/);
  await assert.rejects(client.execute("sum", [{ ...matrix, dtype: "int32" } as never]), /cannot be a Float32Array/);
  await assert.rejects(client.execute("sum", [matrix.data as never]), /Wrap it in tensor/);
  await assert.rejects(client.execute("sum", [matrix], { condition: { mode: "equals", value: 2n ** 64n } }), /64 bits/);
});

test("decoding, names of axes, warnings and what cannot be read", async () => {
  const warnings: string[] = [];
  const warned = new Client(url, { apiKey: process.env.OPSERVE_API_KEY, onWarning: (text) => warnings.push(text) });
  const most = async (decode?: boolean) =>
    (await warned.execute("max", [{ file: "z-packed", decode }], { dimensions: ["time"] })).data[0];
  assert.deepEqual([await most(true), await most(false), await most()], [2, 4, 2]);
  const { dimensionNames, decodedDtype } = await warned.describeFile("z-packed");
  assert.deepEqual([dimensionNames, decodedDtype], [["time"], "float64"]);

  assert.deepEqual(await names(warned.files({ prefix: "z-" })), ["z-packed"]);
  const unreadable = [];
  for await (const each of warned.unreadableFiles()) unreadable.push(each);
  assert.deepEqual(unreadable, [{ name: "z-bad.npy", detail: warnings[0] }]);
});

test("a write can depend on the version that it replaces", async () => {
  const failed = { status: 412, code: "precondition_failed" };
  await client.upload("js-version", matrix, { ifNoneMatch: "*" });
  await assert.rejects(client.upload("js-version", matrix, { ifNoneMatch: "*" }), failed);
  const ifMatch = await client.etag("js-version");
  await client.store("js-version", "1", {}, { ifMatch });
  await assert.rejects(client.delete("js-version", { ifMatch }), failed);
  await client.delete("js-version", { ifMatch: await client.etag("js-version") });
});

test("a stored step is left out of the outputs, and execute does not store", async () => {
  const steps = [{ name: "a", expression: "x + 1", store: "js-step" }, { name: "b", expression: "max(a)" }];
  assert.deepEqual(Object.keys(await client.graph({ inputs: { x: matrix }, steps })), ["b"]);
  await client.delete("js-step");
  await assert.rejects(client.execute("sum", [matrix], { store: "js-step" }), TypeError);
});

test("long work outlasts timeoutMs, and its late error is an OpserveError", async () => {
  const hasty = new Client(url, { apiKey: process.env.OPSERVE_API_KEY, timeoutMs: 1 });
  const inputs = { a: tensor(new Int8Array(20_000), [20_000, 1]), b: tensor(new Int8Array(20_000)) };
  const shares: number[] = [];
  const late = hasty.evaluate("gather(b, sum(a + b) + 99999)", inputs, { onProgress: (done) => shares.push(done) });
  await assert.rejects(late, { name: "OpserveError", status: 422, code: "invalid_data" });
  assert.ok(shares.length);
});

const labelled = {
  ...tensor(Float32Array.of(1, 5, NaN, 3, 2, NaN), [2, 3]),
  dimensionNames: ["time", "lat"],
  coordinates: { time: ["2020-02-30T00:00:00", "2020-03-01T00:00:00"], lat: [-0.5, 10, 20] },
  units: "K",
  calendar: "360_day",
};

test("labels go and come back", async () => {
  await client.upload("js-labelled", labelled);
  const { units, calendar, extents } = await client.describe("js-labelled");
  assert.deepEqual([units, calendar, extents], ["K", "360_day", { time: labelled.coordinates.time, lat: [-0.5, 20] }]);
  assert.deepEqual(await client.download("js-labelled", { labels: true }), labelled);
  assert.deepEqual(await client.download("js-labelled"), tensor(labelled.data, labelled.shape));
  for (const options of [{ labels: true }, { labels: true, onProgress() {} }]) {
    assert.deepEqual(await client.evaluate("x", { x: labelled }, options), labelled);
    const { dtype, data, coordinates } = await client.execute("idxmax", [labelled], { dimensions: "time" }, options);
    const [first, second] = labelled.coordinates.time;
    assert.deepEqual([dtype, data, coordinates], ["text", [second, first, null], { lat: labelled.coordinates.lat }]);
  }
  await assert.rejects(client.execute("idxmax", [labelled], { dimensions: "time" }), /labels: true/);
  await client.delete("js-labelled");
});

test("dates and typed arrays are coordinates", async () => {
  const days = [new Date("2020-01-31"), new Date("2020-02-01"), new Date("2020-02-02")];
  const x = { ...int64(1, 2, 4), dimensionNames: ["time"], coordinates: { time: days } };
  assert.deepEqual(await client.execute("sel", [x], { at: { time: { from: days[1] } } }), int64(2, 4));
  assert.deepEqual(await client.execute("sum", [x], { by: "time.month" }), int64(1, 6));
  const y = { ...x, coordinates: { time: Float64Array.of(7, 8, 9) as unknown as number[] } };
  assert.deepEqual(await client.execute("sel", [y], { at: { time: [9] } }), int64(4));
});

test("exports", async () => {
  const graph = { inputs: { x: labelled }, steps: [{ name: "n", expression: "sum(x > 1, by='time.month')[:, 0]" }] };
  assert.deepEqual((await (await client.export(graph, "csv")).text()).trim().split(/\s+/), ["month,n", "2,0", "3,1"]);
  await client.exportFile(graph, "netcdf", fileAt("build/n.nc"));
  assert.match(readFileSync("build/n.nc", "latin1"), /^(CDF|.HDF)/);
});

test("a function takes tensors and parameters", async () => {
  const shares: number[] = [];
  for (const options of [{}, { onProgress: (done: number) => shares.push(done) }]) {
    assert.deepEqual(await client.call("best", { x: matrix, k: 2, scale: 2, smallest: true }, options), {
      places: tensor(BigInt64Array.of(0n, 1n, 1n, 0n), [2, 2]),
      values: tensor(Float32Array.of(0, 2, 0, 6), [2, 2]),
    });
  }
  assert.equal(shares.at(-1), 1);
  assert.equal((await client.call("constant")).answer!.data[0], 42n);
  await assert.rejects(client.call("absent"), { status: 404, code: "function_not_found" });
});

test("text and dates are inputs", async () => {
  const coordinates = { time: ["2020-02-01", "2020-02-02"] };
  const t = { ...tensor(Float32Array.of(1, 3)), dimensionNames: ["time"], coordinates };
  for (const start of ["2020-02-02", new Date("2020-02-02")]) {
    const { part } = await client.call("since", { t, start }, { labels: true });
    assert.deepEqual(part!.coordinates, { time: ["2020-02-02T00:00:00"] });
    assert.deepEqual(await client.evaluate("sel(t, time=slice(start, None))", { t, start }, { labels: true }), part);
  }
});

test("functions are listed and described", async () => {
  const best = await client.function("best");
  assert.deepEqual(best.inputs, { x: { dtype: "float32", shape: [-1, 3] } });
  assert.deepEqual(best.parameters, { k: 1, scale: 1, smallest: false });
  assert.deepEqual((await client.functions()).find(({ name }) => name === "best"), best);
});

test("each match of {n}", async () => {
  await client.upload("layer.10", int64(4, 5));
  await client.upload("layer.2", matrix);
  const inputs = { w: { ref: "layer.{n}" } };
  for (const options of [{}, { onProgress() {} }]) {
    const found = await client.evaluateEach("size(w)", inputs, options);
    assert.deepEqual([...found.keys()], ["2", "10"]);
    assert.deepEqual(found.get("10")?.data, BigInt64Array.of(2n));
    await assert.rejects(client.evaluate("size(w)", inputs, options), /evaluateEach/);
  }
  const floats = await client.graphEach({ inputs, steps: [{ name: "y", expression: "w" }] }, { floats: true });
  assert.deepEqual([...floats], [["2", { y: matrix }]]);
  await assert.rejects(client.evaluateEach("1", {}), /No input/);
  for (const name of ["layer.10", "layer.2"]) await client.delete(name);
});
