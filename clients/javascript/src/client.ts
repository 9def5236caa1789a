import { decode, encode } from "@msgpack/msgpack";

import { type DType, fromBytes, type Tensor, toBytes } from "./tensor.js";
import { type CallOptions, type ClientOptions, Transport } from "./transport.js";
import type { Arguments, Description, Graph, Input, ListOptions, Op, Operand, Unreadable } from "./types.js";

const MSGPACK = "application/vnd.msgpack";

interface WireTensor {
  dtype: DType;
  shape: number[];
  data: Uint8Array;
}

const fromWire = ({ dtype, shape, data }: WireTensor) => fromBytes(data, shape, dtype);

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
  async execute(op: string, inputs: readonly Operand[], args?: Arguments, options?: CallOptions): Promise<Tensor> {
    const [output] = await this.#post<[WireTensor]>("execute", { ...args, op, inputs }, options);
    return fromWire(output);
  }

  /** The gradient for each input. `outputGradient` is ones by default. */
  async gradient(
    op: string,
    inputs: readonly Operand[],
    args?: Arguments & { outputGradient?: Input },
    options?: CallOptions,
  ): Promise<Tensor[]> {
    return (await this.#post<WireTensor[]>("gradient", { ...args, op, inputs }, options)).map(fromWire);
  }

  /** Run several steps in one request, and return the outputs by name. */
  async graph<Output extends string>(graph: Graph<Output>, options?: CallOptions): Promise<Record<Output, Tensor>> {
    const outputs = await this.#post<Record<string, WireTensor>>("graph", graph, options);
    return mapValues(outputs, fromWire) as Record<Output, Tensor>;
  }

  /** Work out an expression such as `max(abs(a - b))`, whose names are the keys of `inputs`. */
  async evaluate(expression: string, inputs?: Graph["inputs"], options?: CallOptions): Promise<Tensor> {
    const name = "the expression";
    return (await this.graph({ inputs, steps: [{ name, expression }], outputs: [name] }, options))[name];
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
  async upload(name: string, source: Tensor, options?: CallOptions): Promise<Description> {
    const query = { dtype: source.dtype, shape: source.shape.join() };
    return this.#json("PUT", `tensors/${segment(name)}`, { ...options, query, body: toBytes(source) });
  }

  async describe(name: string, options?: CallOptions): Promise<Description> {
    return this.#json("GET", `tensors/${segment(name)}`, { ...options });
  }

  async download(name: string, { slice, signal }: CallOptions & { slice?: string } = {}): Promise<Tensor> {
    const call = { query: { slice }, headers: { Accept: MSGPACK }, signal };
    return fromWire(decode(await this.#transport.send("GET", `tensors/${segment(name)}/data`, call)) as WireTensor);
  }

  async delete(name: string, options?: CallOptions): Promise<void> {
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

  async #post<Outputs>(path: string, request: object, options?: CallOptions): Promise<Outputs> {
    const body = encode(toWire(request), { useBigInt64: true, maxDepth: Infinity });
    const reply = await this.#transport.send("POST", path, { ...options, headers: { "Content-Type": MSGPACK }, body });
    return (decode(reply) as { outputs: Outputs }).outputs;
  }
}
