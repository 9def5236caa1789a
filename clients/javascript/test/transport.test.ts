import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { test, type TestContext } from "node:test";

import { decode, encode } from "@msgpack/msgpack";
import { Client, type ClientOptions } from "opserve-client";

type Reply = (response: ServerResponse) => void;

const success: Reply = (response) =>
  response.end(encode({ outputs: [{ dtype: "uint8", shape: [], data: Uint8Array.of(7) }] }));
const busy = (retryAfter: string): Reply => (response) =>
  response.writeHead(503, { "Retry-After": retryAfter, "Content-Type": "application/problem+json" })
    .end('{"code": "overloaded"}');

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
