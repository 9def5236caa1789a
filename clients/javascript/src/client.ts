import { decode } from "@msgpack/msgpack";

import { fromBase64, resultOfEvents } from "./events.js";
import { type DType, fromBytes, type Tensor, toBytes } from "./tensor.js";
import type { Call, CallOptions, ClientOptions, WorkOptions, WriteOptions } from "./transport.js";
import { Transport } from "./transport.js";
import type { Arguments, Description, Explanation, Graph, Input, ListOptions, Op, Operand, Unreadable } from "./types.js";
import { mapValues, packedCall, packedGraph, parseExactly } from "./wire.js";

const MSGPACK = "application/vnd.msgpack";
const NPY = "application/x-npy";
const ONLY_STEP = "the expression";

interface WireTensor {
  dtype: DType;
  shape: number[];
  data: Uint8Array | string;
  /** In place of data, for one that was stored. */
  ref?: string;
}

const fromWire = ({ dtype, shape, data }: WireTensor) =>
  fromBytes(typeof data === "string" ? fromBase64(data) : data, shape, dtype);

/** Escaping cannot protect these few names: URL parsers and routers would take them to another route. */
function segment(name: string): string {
  if (/^\.{0,2}$|\//.test(name)) throw new RangeError(`"${name}" cannot be a name.`);
  return encodeURIComponent(name);
}

export class Client {
  readonly #transport: Transport;

  constructor(url: string | URL, options: ClientOptions = {}) {
    this.#transport = new Transport(url, options);
  }

  /** Run any op in the catalogue. */
  async execute(op: string, inputs: readonly Operand[], args?: Arguments, options?: WorkOptions): Promise<Tensor> {
    const [output] = await this.#post<[WireTensor]>("execute", packedCall(op, inputs, args), options);
    return fromWire(output);
  }

  /** The gradient for each input. `outputGradient` is ones by default. */
  async gradient(
    op: string,
    inputs: readonly Operand[],
    args?: Arguments & { outputGradient?: Input },
    options?: WorkOptions,
  ): Promise<Tensor[]> {
    return (await this.#post<WireTensor[]>("gradient", packedCall(op, inputs, args), options)).map(fromWire);
  }

  /** Run several steps in one request, and return the outputs by name. */
  async graph<Output extends string>(graph: Graph<Output>, options?: WorkOptions): Promise<Record<Output, Tensor>> {
    const outputs = Object.entries(await this.#outputsOf(graph, options));
    return mapValues(Object.fromEntries(outputs.filter(([, each]) => !each.ref)), fromWire) as Record<Output, Tensor>;
  }

  /** Work out an expression such as `max(abs(a - b))`, whose names are the keys of `inputs`. */
  async evaluate(expression: string, inputs?: Graph["inputs"], options?: WorkOptions): Promise<Tensor> {
    const steps = [{ name: ONLY_STEP, expression }];
    return (await this.graph({ inputs, steps, outputs: [ONLY_STEP] }, options))[ONLY_STEP];
  }

  /** Work out an expression, and keep its value on the server as `{ ref: name }`, whatever its size. */
  async store(
    name: string,
    expression: string,
    inputs?: Graph["inputs"],
    options?: WorkOptions & WriteOptions,
  ): Promise<Description> {
    const graph = { inputs, steps: [{ name: ONLY_STEP, expression, store: segment(name) }] };
    const { dtype, shape } = (await this.#outputsOf(graph, options))[ONLY_STEP]!;
    return { name, dtype, shape };
  }

  /** What a graph would give, read and hold. Nothing is run. */
  async explain(graph: Graph, options?: CallOptions): Promise<Explanation> {
    const headers = { "Content-Type": MSGPACK, Accept: "application/json" };
    return this.#json("POST", "explain", { ...options, headers, body: packedGraph(graph) });
  }

  /** The catalogue. */
  async ops(options?: CallOptions): Promise<Op[]> {
    return (await this.#json<{ ops: Op[] }>("GET", "ops", { ...options })).ops;
  }

  /** One entry of the catalogue, by name or alias. */
  async op(name: string, options?: CallOptions): Promise<Op> {
    return this.#json("GET", `ops/${segment(name)}`, { ...options });
  }

  /** Keep a tensor on the server, for use as `{ ref: name }`. It replaces any other of that name. */
  async upload(name: string, source: Tensor, options?: WriteOptions): Promise<Description> {
    const query = { dtype: source.dtype, shape: source.shape.join() };
    return this.#json("PUT", `tensors/${segment(name)}`, { ...options, query, body: toBytes(source), writes: true });
  }

  /** Upload a .npy file as it is read: a browser's `File`, or what Node's `fs.openAsBlob` gives. */
  async uploadFile(name: string, file: Blob, options?: WriteOptions): Promise<Description> {
    const call = { ...options, headers: { "Content-Type": NPY }, body: file, isLong: true, writes: true };
    return this.#json("PUT", `tensors/${segment(name)}`, call);
  }

  /** What names an upload's present version, for `ifMatch`. */
  async etag(name: string, options?: CallOptions): Promise<string> {
    return this.#transport.exchange("GET", `tensors/${segment(name)}`, { ...options }, async (response) => {
      await response.arrayBuffer();
      return response.headers.get("ETag") ?? "";
    });
  }

  async describe(name: string, options?: CallOptions): Promise<Description> {
    return this.#json("GET", `tensors/${segment(name)}`, { ...options });
  }

  async download(name: string, { slice, signal }: CallOptions & { slice?: string } = {}): Promise<Tensor> {
    const call = { query: { slice }, headers: { Accept: MSGPACK }, signal };
    return fromWire(decode(await this.#transport.send("GET", `tensors/${segment(name)}/data`, call)) as WireTensor);
  }

  /** Write an upload of any size as a .npy file, while it arrives. `file` is closed at the end, or else aborted. */
  async downloadFile(name: string, file: WritableStream, options?: CallOptions & { slice?: string }): Promise<void> {
    const call = { ...options, query: { slice: options?.slice }, headers: { Accept: NPY }, isLong: true };
    try {
      await this.#transport.exchange("GET", `tensors/${segment(name)}/data`, call, (reply) => reply.body!.pipeTo(file));
    } catch (error) {
      await file.abort(error).catch(() => {}); // the first fault is the one to report
      throw error;
    }
  }

  async delete(name: string, options?: WriteOptions): Promise<void> {
    await this.#transport.send("DELETE", `tensors/${segment(name)}`, { ...options, writes: true });
  }

  /** The uploads in order of name, fetched a page at a time. */
  tensors(options: ListOptions = {}): AsyncGenerator<Description> {
    return this.#list("tensors", options);
  }

  /** The arrays under the server's --data in order of name, fetched a page at a time. */
  files(options: ListOptions = {}): AsyncGenerator<Description> {
    return this.#list("files", options);
  }

  /** The arrays that `files` leaves out, and warns of. */
  async *unreadableFiles(options: ListOptions = {}): AsyncGenerator<Unreadable> {
    for await (const page of this.#pages("files", options)) yield* page.unreadable ?? [];
  }

  async describeFile(path: string, options?: CallOptions): Promise<Description> {
    return this.#described(`files/${path.split("/").map(segment).join("/")}`, { ...options });
  }

  async *#list(kind: "tensors" | "files", options: ListOptions) {
    for await (const page of this.#pages(kind, options)) {
      for (const { detail } of page.unreadable ?? []) this.#transport.warn(detail);
      yield* page[kind];
    }
  }

  async *#pages(kind: "tensors" | "files", { prefix, after, pageSize, signal }: ListOptions) {
    type Page = Record<typeof kind, Description[]> & { unreadable?: Unreadable[]; next?: string };
    do {
      const page: Page = await this.#described(kind, { query: { prefix, after, limit: pageSize }, signal });
      yield page;
      after = page.next;
    } while (after);
  }

  async #json<Reply>(...call: Parameters<Transport["send"]>): Promise<Reply> {
    return JSON.parse(new TextDecoder().decode(await this.#transport.send(...call)));
  }

  /** A file's fill value and attributes may be past 2^53. */
  async #described<Reply>(path: string, call: Call): Promise<Reply> {
    return parseExactly(await this.#transport.exchange("GET", path, call, (response) => response.text()));
  }

  async #outputsOf(graph: Graph, options?: WorkOptions): Promise<Record<string, WireTensor>> {
    const writes = graph.steps.some((step) => step.store);
    return this.#post("graph", packedGraph(graph), { ...options, writes });
  }

  async #post<Outputs>(path: string, body: Uint8Array, options?: WorkOptions & Call): Promise<Outputs> {
    const onProgress = options?.onProgress;
    const headers = { "Content-Type": MSGPACK, ...(onProgress && { Accept: "text/event-stream" }) };
    const call = { ...options, headers, body, isLong: Boolean(onProgress) };
    const reply = onProgress
      ? await this.#transport.exchange("POST", path, call, (response) => resultOfEvents(response, onProgress))
      : decode(await this.#transport.send("POST", path, call));
    return (reply as { outputs: Outputs }).outputs;
  }
}
