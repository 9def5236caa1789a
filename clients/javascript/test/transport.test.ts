import assert from "node:assert/strict";
import { once } from "node:events";
import { chmod, mkdtemp, readdir, readFile, rm, stat, symlink, writeFile } from "node:fs/promises";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { test, type TestContext } from "node:test";

import { decode, encode } from "@msgpack/msgpack";
import { Client, type ClientOptions, tensor } from "opserve-client";
import { fileAt } from "opserve-client/node";

type Reply = (response: ServerResponse) => void;

const success: Reply = (response) =>
  response.end(encode({ outputs: [{ dtype: "uint8", shape: [], data: Uint8Array.of(7) }] }));
const busy = (retryAfter: string): Reply => (response) =>
  response.writeHead(503, { "Retry-After": retryAfter, "Content-Type": "application/problem+json" })
    .end('{"code": "overloaded"}');
const proxys503: Reply = (response) => response.writeHead(503, { "Retry-After": "0" }).end("upstream reset");
const hangUp: Reply = (response) => response.destroy();

/** A client of a server that gives these replies in turn, and then repeats the last. */
async function mock(t: TestContext, replies: Reply[], options?: ClientOptions) {
  const seen: { at: number; path?: string; port?: number; body: Buffer }[] = [];
  const server = createServer(async (request, response) => {
    const body = await buffer(request);
    seen.push({ at: performance.now(), path: request.url, port: request.socket.remotePort, body });
    replies[Math.min(seen.length, replies.length) - 1]!(response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return { seen, client: new Client(`http://127.0.0.1:${(server.address() as AddressInfo).port}/base/`, options) };
}

test("unset arguments are left out, and false and 0 are not", async (t) => {
  const { client, seen } = await mock(t, [success]);
  await client.execute("new", [], { a: undefined, b: null, c: false, d: 0 });
  assert.equal(seen[0]!.path, "/base/v1/execute");
  assert.deepEqual(decode(seen[0]!.body), { op: "new", inputs: [], c: false, d: 0 });
});

test("a 503 is sent again after Retry-After", async (t) => {
  const { client, seen } = await mock(t, [busy("2"), success]);
  assert.equal((await client.execute("sum", [])).data[0], 7);
  assert.ok(seen[1]!.at - seen[0]!.at > 1990);
  assert.deepEqual(seen[1]!.body, seen[0]!.body);
});

for (const [retries, retryAfter, requests] of [
  [undefined, "0", 4],
  [0, "0", 1],
  [3, "3600", 1],
  [3, new Date(Date.now() + 3_600_000).toUTCString(), 1],
  [1, "soon", 2],
] as const) {
  test(`${retries} retries with Retry-After ${retryAfter} make ${requests} requests`, async (t) => {
    const { client, seen } = await mock(t, [busy(retryAfter)], { retries });
    await assert.rejects(client.ops(), { status: 503, code: "overloaded" });
    assert.equal(seen.length, requests);
  });
}

for (const [status, type] of [[502, "text/html"], [502, "application/problem+json"], [303, "text/html"]] as const) {
  test(`a proxy's ${status} page as ${type} is an error, and is not retried`, async (t) => {
    const page: Reply = (response) => response.writeHead(status, { "Content-Type": type, Location: "/" }).end("<h1>");
    const { client, seen } = await mock(t, [page]);
    await assert.rejects(client.delete("x"), { name: "OpserveError", status, code: undefined, detail: "<h1>" });
    assert.equal(seen.length, 1);
  });
}

const writes: Record<string, (client: Client) => Promise<unknown>> = {
  upload: (client) => client.upload("n", tensor(Int8Array.of(1))),
  uploadFile: (client) => client.uploadFile("n", new Blob(["x"])),
  delete: (client) => client.delete("n"),
  store: (client) => client.store("n", "1"),
  "store with progress": (client) => client.store("n", "1", {}, { onProgress() {} }),
  "a stored step": (client) => client.graph({ steps: [{ name: "y", op: "abs", store: "n" }] }),
};

for (const [name, write] of Object.entries(writes)) {
  test(`${name} is repeated only if opserve says that it did not happen`, async (t) => {
    const { client, seen } = await mock(t, [busy("0"), proxys503, hangUp, success]);
    await assert.rejects(write(client), { detail: "upstream reset" });
    await assert.rejects(write(client), TypeError);
    assert.equal(seen.length, 3);
  });
}

test("a read is repeated after a proxy's 503", async (t) => {
  const { client } = await mock(t, [proxys503, success]);
  assert.equal((await client.execute("sum", [])).data[0], 7);
});

test("a key needs a stated scheme", () => {
  for (const url of ["far.invalid", "far.invalid:8000", "//far.invalid"]) {
    assert.throws(() => new Client(url, { apiKey: "k" }), /needs a URL with a scheme/);
  }
  for (const url of ["HTTPS://far.invalid", "/opserve", "/"]) new Client(url, { apiKey: "k" });
});

test("a whole argument is sent as an integer, unless it may have been rounded", async (t) => {
  const { client, seen } = await mock(t, [success]);
  await client.execute("new", [], { a: 2 ** 32, condition: { mode: 0, value: -(2 ** 40) }, b: 2 ** 53 });
  const sent = { op: "new", inputs: [], a: 2n ** 32n, condition: { mode: 0, value: -(2n ** 40n) }, b: 2 ** 53 };
  assert.deepEqual(decode(seen[0]!.body, { useBigInt64: true }), sent);
});

test("a description's long integers are exact", async (t) => {
  const json = String.raw`{"fillValue": -9223372036854775807, "attributes": {"a": [1e+20, 7, "\"9007199254740993"]}}`;
  const { client } = await mock(t, [(response) => response.end(json)]);
  const exact = { fillValue: -9223372036854775807n, attributes: { a: [1e20, 7, '"9007199254740993'] } };
  assert.deepEqual(await client.describeFile("x"), exact);
});

for (const mode of [0o600, 0o664]) {
  test(`a download replaces a file of mode ${mode.toString(8)} whole or not at all`, async (t) => {
    const cutShort: Reply = (response) => response.write("cut", () => response.destroy());
    const { client } = await mock(t, [cutShort, busy("3600"), (response) => response.end("new")]);
    const folder = await mkdtemp("build/download");
    t.after(() => rm(folder, { recursive: true }));
    const [file, link] = [`${folder}/x.npy`, `${folder}/link.npy`];
    await writeFile(file, "old");
    await chmod(file, mode);
    await symlink("x.npy", link);
    await assert.rejects(client.downloadFile("x", fileAt(link)), TypeError);
    await assert.rejects(client.downloadFile("x", fileAt(link)), { status: 503 });
    assert.equal(await readFile(file, "utf8"), "old");
    await client.downloadFile("x", fileAt(link));
    assert.deepEqual([await readFile(file, "utf8"), (await stat(file)).mode & 0o777], ["new", mode]);
    assert.deepEqual(await readdir(folder), ["link.npy", "x.npy"]);
    await assert.rejects(client.downloadFile("x", fileAt(folder)), /not a regular file/);
  });
}

test("the timeout covers a reply that stalls half way", async (t) => {
  const { client } = await mock(t, [(response) => response.write("{")], { timeoutMs: 300 });
  await assert.rejects(client.ops(), { name: "TimeoutError" });
});

test("a signal ends the wait for a retry", { timeout: 30_000 }, async (t) => {
  const { client } = await mock(t, [busy("60")]);
  const controller = new AbortController();
  setTimeout(() => controller.abort(), 300);
  await assert.rejects(client.ops({ signal: controller.signal }), { name: "AbortError" });
});

test("connections are reused", async (t) => {
  const { client, seen } = await mock(t, [busy("0"), success]);
  for (let call = 0; call < 10; call++) await client.execute("sum", []);
  // Node frees a connection a tick after its reply, so calls in a row alternate between two.
  assert.ok(new Set(seen.map(({ port }) => port)).size <= 2);
});
