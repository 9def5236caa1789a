// Against the server that interop/test_clients.py starts.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, tensor } from "opserve-client";

const url = process.env.OPSERVE_URL ?? assert.fail("Set OPSERVE_URL, or run: make interop");
const client = new Client(url, { apiKey: process.env.OPSERVE_API_KEY });
const upload = { ref: "survey-of-js" };

test("stats keep long integers, with progress too", async () => {
  await client.upload(upload.ref, tensor(BigInt64Array.of(0n, 2n ** 60n + 1n)));
  const shares: number[] = [];
  for (const options of [{}, { onProgress: (done: number) => shares.push(done) }]) {
    const [row] = (await client.stats(upload, options)).arrays;
    assert.deepEqual([row!.zeros, row!.least, row!.greatest], [1, 0, 2n ** 60n + 1n]);
  }
  assert.equal(shares.at(-1), 1);
  assert.equal((await client.stats({ file: "z-packed", decode: false })).arrays[0]!.greatest, 4);
  await client.delete(upload.ref);
  await assert.rejects(client.stats(upload), { code: "tensor_not_found" });
});

test("diff", async () => {
  await client.upload(upload.ref, tensor(Float32Array.of(0.5, Infinity)));
  const [row] = (await client.diff(upload, { file: "z-packed" })).arrays;
  assert.deepEqual([row!.verdict, row!.at, row!.largest], ["different", [1], Infinity]);
  await client.upload(upload.ref, tensor(Int8Array.of(1, 2)));
  const loosely = await client.diff(upload, { file: "z-packed" }, { atol: 0.5, ignoreDtype: true });
  assert.equal(loosely.arrays[0]!.verdict, "close");
  await client.delete(upload.ref);
});
