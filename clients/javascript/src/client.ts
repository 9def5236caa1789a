import { decode, encode } from "@msgpack/msgpack";

import { fromBase64, resultOfEvents } from "./events.js";
import { type DType, fromBytes, type Tensor, toBytes } from "./tensor.js";
import { type CallOptions, type ClientOptions, Transport, type WorkOptions, type WriteOptions } from "./transport.js";
import type { Arguments, Description, Explanation, Graph, Input, ListOptions, Op, Operand, Unreadable } from "./types.js";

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

function mapValues<From, To>(record: Record<string, From>, convert: (value: From) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, convert(value)]));
}

/** A request with its tensors as bytes and its unset fields left out. */
function toWire(value: unknown): unknown {
  if (typeof value === "bigint" && (value < -(2n ** 63n) || value >= 2n ** 64n)) {
    throw new RangeError(`${value} does not fit in 64 bits.`); // the encoder would wrap it
  }
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(toWire);
  if (ArrayBuffer.isView(value)) throw new TypeError("A typed array has no shape. Wrap it in tensor().");
  if ("data" in value && ArrayBuffer.isView(value.data)) {
    const source = value as Tensor;
    return { dtype: source.dtype, shape: source.shape, data: toBytes(source) };
  }
  return mapValues(Object.fromEntries(Object.entries(value).filter(([, field]) => field != null)), toWire);
}

const packed = (request: object) => encode(toWire(request), { useBigInt64: true, maxDepth: Infinity });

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
    const [output] = await this.#post<[WireTensor]>("execute", { ...args, op, inputs }, options);
    return fromWire(output);
  }

  /** The gradient for each input. `outputGradient` is ones by default. */
  async gradient(
    op: string,
    inputs: readonly Operand[],
    args?: Arguments & { outputGradient?: Input },
    options?: WorkOptions,
  ): Promise<Tensor[]> {
    return (await this.#post<WireTensor[]>("gradient", { ...args, op, inputs }, options)).map(fromWire);
  }

  /** Run several steps in one request, and return the outputs by name. */
  async graph<Output extends string>(graph: Graph<Output>, options?: WorkOptions): Promise<Record<Output, Tensor>> {
    const outputs = Object.entries(await this.#post<Record<string, WireTensor>>("graph", graph, options));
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
    const { dtype, shape } = (await this.#post<{ [ONLY_STEP]: WireTensor }>("graph", graph, options))[ONLY_STEP];
    return { name, dtype, shape };
  }

  /** What a graph would give, read and hold. Nothing is run. */
  async explain(graph: Graph, options?: CallOptions): Promise<Explanation> {
    const headers = { "Content-Type": MSGPACK, Accept: "application/json" };
    return this.#json("POST", "explain", { ...options, headers, body: packed(graph) });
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
    return this.#json("PUT", `tensors/${segment(name)}`, { ...options, query, body: toBytes(source) });
  }

  /** Upload a .npy file as it is read: a browser's `File`, or what Node's `fs.openAsBlob` gives. */
  async uploadFile(name: string, file: Blob, options?: WriteOptions): Promise<Description> {
    const call = { ...options, headers: { "Content-Type": NPY }, body: file, isLong: true };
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

  /** Write an upload of any size as a .npy file, while it arrives. `file` is closed at the end. */
  async downloadFile(name: string, file: WritableStream, options?: CallOptions & { slice?: string }): Promise<void> {
    const call = { ...options, query: { slice: options?.slice }, headers: { Accept: NPY }, isLong: true };
    await this.#transport.exchange("GET", `tensors/${segment(name)}/data`, call, (reply) => reply.body!.pipeTo(file));
  }

  async delete(name: string, options?: WriteOptions): Promise<void> {
    await this.#transport.send("DELETE", `tensors/${segment(name)}`, { ...options });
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
    return this.#json("GET", `files/${path.split("/").map(segment).join("/")}`, { ...options });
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
      const page: Page = await this.#json("GET", kind, { query: { prefix, after, limit: pageSize }, signal });
      yield page;
      after = page.next;
    } while (after);
  }

  async #json<Reply>(...call: Parameters<Transport["send"]>): Promise<Reply> {
    return JSON.parse(new TextDecoder().decode(await this.#transport.send(...call)));
  }

  async #post<Outputs>(path: string, request: object, options?: WorkOptions): Promise<Outputs> {
    const onProgress = options?.onProgress;
    if ("store" in request && request.store) {
      throw new TypeError("This method returns values. To keep a result on the server, use store().");
    }
    const headers = { "Content-Type": MSGPACK, ...(onProgress && { Accept: "text/event-stream" }) };
    const call = { ...options, headers, body: packed(request), isLong: Boolean(onProgress) };
    const reply = onProgress
      ? await this.#transport.exchange("POST", path, call, (response) => resultOfEvents(response, onProgress))
      : decode(await this.#transport.send("POST", path, call));
    return (reply as { outputs: Outputs }).outputs;
  }
}
