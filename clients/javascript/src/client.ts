import { decode } from "@msgpack/msgpack";

import { resultOfEvents } from "./events.js";
import { type Diff, type DiffRules, type Place, type Stats, withNumbers } from "./surveys.js";
import { type DType, type Tensor, toBytes } from "./tensor.js";
import type { Call, CallOptions, ClientOptions, WorkOptions, WriteOptions } from "./transport.js";
import { Transport } from "./transport.js";
import type { Answer, Arguments, Description, Explanation, Format, Graph, Input, LabelOptions } from "./types.js";
import type { Inputs, ListOptions, Op, Operand, Signature, Unreadable } from "./types.js";
import { fromWire, labelsOf, mapValues, type Output, packed, packedCall, packedGraph } from "./wire.js";
import { packedInputs, parseExactly } from "./wire.js";

const MSGPACK = "application/vnd.msgpack";
const NPY = "application/x-npy";
const FORMATS = { csv: "text/csv", netcdf: "application/x-netcdf" };
const ONLY_STEP = "the expression";

type Options<Labelled extends boolean> = WorkOptions & LabelOptions<Labelled>;
/** With `floats`, only float arrays match. */
type MatchOptions<Labelled extends boolean> = Options<Labelled> & { floats?: boolean };

/** Escaping cannot protect these few names: URL parsers and routers would take them to another route. */
function segment(name: string): string {
  if (/^\.{0,2}$|\//.test(name)) throw new RangeError(`"${name}" cannot be a name.`);
  return encodeURIComponent(name);
}

const stores = (graph: Graph) => graph.steps.some((step) => step.store);

function exporting(graph: Graph, format: Format, options?: CallOptions): Call {
  if (!Object.hasOwn(FORMATS, format)) throw new RangeError(`The format is ${format}, but must be csv or netcdf.`);
  const headers = { "Content-Type": MSGPACK, Accept: FORMATS[format] };
  return { ...options, headers, body: packedGraph(graph), writes: stores(graph) };
}

/** A server that does not know a format answers in another. */
function asAsked(reply: Response, { headers }: Call): Response {
  const found = reply.headers.get("Content-Type") ?? "";
  if (headers?.Accept === NPY || found.startsWith(headers!.Accept!)) return reply;
  throw new TypeError(`The server answered with ${found}, and not ${headers!.Accept}. It may be too old for that.`);
}

export class Client {
  readonly #transport: Transport;

  constructor(url: string | URL, options: ClientOptions = {}) {
    this.#transport = new Transport(url, options);
  }

  /** Run any op in the catalogue. */
  async execute<Labelled extends boolean = false>(
    op: string,
    inputs: readonly Operand[],
    args?: Arguments,
    options?: Options<Labelled>,
  ): Promise<Answer<Labelled>> {
    const [output] = await this.#post<[Output]>("execute", packedCall(op, inputs, args, options?.labels), options);
    return fromWire(output, options?.labels) as Answer<Labelled>;
  }

  /** The gradient for each input. `outputGradient` is ones by default. */
  async gradient(
    op: string,
    inputs: readonly Operand[],
    args?: Arguments & { outputGradient?: Input },
    options?: Options<boolean>,
  ): Promise<Tensor[]> {
    const outputs = await this.#post<Output[]>("gradient", packedCall(op, inputs, args, options?.labels), options);
    return outputs.map((each) => fromWire(each) as Tensor);
  }

  /** Run several steps in one request, and return the outputs by name. */
  async graph<Name extends string, Labelled extends boolean = false>(
    graph: Graph<Name>,
    options?: Options<Labelled>,
  ): Promise<Record<Name, Answer<Labelled>>> {
    const returned = Object.entries(await this.#outputsOf(graph, options)).filter(([, each]) => !each.ref);
    const answers = mapValues(Object.fromEntries(returned), (each) => fromWire(each, options?.labels));
    return answers as Record<Name, Answer<Labelled>>;
  }

  /** Work out an expression such as `max(abs(a - b))`, whose names are the keys of `inputs`. */
  async evaluate<Labelled extends boolean = false>(
    expression: string,
    inputs?: Inputs,
    options?: Options<Labelled>,
  ): Promise<Answer<Labelled>> {
    const steps = [{ name: ONLY_STEP, expression }];
    return (await this.graph({ inputs, steps, outputs: [ONLY_STEP] }, options))[ONLY_STEP];
  }

  /** What `graph` gives, for each match of `{n}` in an input's name, in order of name. */
  async graphEach<Name extends string, Labelled extends boolean = false>(
    graph: Graph<Name>,
    options?: MatchOptions<Labelled>,
  ): Promise<Map<string, Record<Name, Answer<Labelled>>>> {
    type Match = { name: string; outputs: Record<string, Output> };
    const body = packedGraph(graph, options?.labels, options?.floats);
    const { matches } = await this.#result<{ matches?: Match[] }>("graph", body, options);
    if (!matches) throw new TypeError("No input stands for several arrays. Put {n} in the name of a file or a ref.");
    const answers = ({ outputs }: Match) => mapValues(outputs, (each) => fromWire(each, options?.labels));
    return new Map(matches.map((match) => [match.name, answers(match) as Record<Name, Answer<Labelled>>]));
  }

  /** What `evaluate` gives, for each match of a name such as `m.safetensors/{n}.weight`. */
  async evaluateEach<Labelled extends boolean = false>(
    expression: string,
    inputs: Inputs,
    options?: MatchOptions<Labelled>,
  ): Promise<Map<string, Answer<Labelled>>> {
    const steps = [{ name: ONLY_STEP, expression }];
    const matches = await this.graphEach({ inputs, steps, outputs: [ONLY_STEP] }, options);
    return new Map([...matches].map(([name, outputs]) => [name, outputs[ONLY_STEP]]));
  }

  /** Call one of the server's functions. `inputs` has its tensors, and any of its parameters. */
  async call<Name extends string = string, Labelled extends boolean = false>(
    name: string,
    inputs?: Inputs,
    options?: Options<Labelled>,
  ): Promise<Record<Name, Answer<Labelled>>> {
    const body = packedInputs(inputs, options?.labels);
    const outputs = await this.#post<Record<string, Output>>(`functions/${segment(name)}`, body, options);
    return mapValues(outputs, (each) => fromWire(each, options?.labels)) as Record<Name, Answer<Labelled>>;
  }

  /** The functions that this key may call. */
  async functions(options?: CallOptions): Promise<Signature[]> {
    return (await this.#described<{ functions: Signature[] }>("functions", { ...options })).functions;
  }

  /** What one function takes and gives. */
  async function(name: string, options?: CallOptions): Promise<Signature> {
    return this.#described(`functions/${segment(name)}`, { ...options });
  }

  /** A graph's outputs as a file, with their labels. Read it with `text()`, `arrayBuffer()` or `stream()`. */
  async export(graph: Graph, format: Format, options?: CallOptions): Promise<Blob> {
    const call = exporting(graph, format, options);
    return this.#transport.exchange("POST", "graph", call, (reply) => asAsked(reply, call).blob());
  }

  /** The same, written while it arrives. `file` is closed at the end, or else aborted. */
  async exportFile(graph: Graph, format: Format, file: WritableStream, options?: CallOptions): Promise<void> {
    await this.#save(file, () => ["POST", "graph", exporting(graph, format, options)]);
  }

  /** Work out an expression, and keep its value on the server as `{ ref: name }`, whatever its size. */
  async store(
    name: string,
    expression: string,
    inputs?: Inputs,
    options?: WorkOptions & WriteOptions,
  ): Promise<Description> {
    const graph = { inputs, steps: [{ name: ONLY_STEP, expression, store: segment(name) }] };
    const { dtype, shape } = (await this.#outputsOf(graph, options))[ONLY_STEP]!;
    return { name, dtype: dtype as DType, shape };
  }

  /** What a graph would give, read and hold. Nothing is run. */
  async explain(graph: Graph, options?: CallOptions): Promise<Explanation> {
    const headers = { "Content-Type": MSGPACK, Accept: "application/json" };
    return this.#json("POST", "explain", { ...options, headers, body: packedGraph(graph) });
  }

  /** Sum up each array in a file, a folder or an upload. */
  async stats(place: Place, options?: WorkOptions): Promise<Stats> {
    return this.#survey("stats", place, options);
  }

  /** Compare two files, folders or uploads, array by array. */
  async diff(a: Place, b: Place, rules?: DiffRules, options?: WorkOptions): Promise<Diff> {
    return this.#survey("diff", { ...rules, a, b }, options);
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
    const call = Object.keys(labelsOf(source)).length
      ? { headers: { "Content-Type": MSGPACK, Accept: "application/json" }, body: packed(source) }
      : { query: { dtype: source.dtype, shape: source.shape.join() }, body: toBytes(source) };
    return this.#json("PUT", `tensors/${segment(name)}`, { ...options, ...call, writes: true });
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

  async download<Labelled extends boolean = false>(
    name: string,
    { slice, labels, signal }: CallOptions & LabelOptions<Labelled> & { slice?: string } = {},
  ): Promise<Answer<Labelled>> {
    const call = { query: { slice, labels: labels ? "true" : undefined }, headers: { Accept: MSGPACK }, signal };
    const output = decode(await this.#transport.send("GET", `tensors/${segment(name)}/data`, call)) as Output;
    return fromWire(output, labels) as Answer<Labelled>;
  }

  /** Write an upload of any size as a .npy file, while it arrives. `file` is closed at the end, or else aborted. */
  async downloadFile(name: string, file: WritableStream, options?: CallOptions & { slice?: string }): Promise<void> {
    const call = { ...options, query: { slice: options?.slice }, headers: { Accept: NPY } };
    await this.#save(file, () => ["GET", `tensors/${segment(name)}/data`, call]);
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

  /** A fill value, an attribute or a default may be past 2^53. */
  async #described<Reply>(path: string, call: Call): Promise<Reply> {
    return parseExactly(await this.#transport.exchange("GET", path, call, (response) => response.text()));
  }

  async #outputsOf(graph: Graph, options?: Options<boolean>): Promise<Record<string, Output>> {
    return this.#post("graph", packedGraph(graph, options?.labels), { ...options, writes: stores(graph) });
  }

  async #survey<Reply extends Stats | Diff>(path: string, request: object, options?: WorkOptions): Promise<Reply> {
    const onProgress = options?.onProgress;
    const headers = { "Content-Type": MSGPACK, Accept: onProgress ? "text/event-stream" : "application/json" };
    const call = { ...options, headers, body: packed(request), isLong: Boolean(onProgress) };
    const reply = await this.#transport.exchange("POST", path, call, async (response) =>
      onProgress ? resultOfEvents(response, onProgress, parseExactly) : parseExactly(await response.text()),
    );
    return withNumbers(reply);
  }

  /** The request is made here, so that `file` is aborted if a name or an input is refused too. */
  async #save(file: WritableStream, request: () => Parameters<Transport["send"]>): Promise<void> {
    try {
      const [method, path, call] = request();
      await this.#transport.exchange(method, path, { ...call, isLong: true }, (reply) =>
        asAsked(reply, call).body!.pipeTo(file),
      );
    } catch (error) {
      await file.abort(error).catch(() => {}); // the first fault is the one to report
      throw error;
    }
  }

  async #post<Outputs>(path: string, body: Uint8Array, options?: WorkOptions & Call): Promise<Outputs> {
    const { outputs } = await this.#result<{ outputs?: Outputs }>(path, body, options);
    if (!outputs) throw new TypeError("An input has {n} in its name. Use evaluateEach or graphEach.");
    return outputs;
  }

  async #result<Reply>(path: string, body: Uint8Array, options?: WorkOptions & Call): Promise<Reply> {
    const onProgress = options?.onProgress;
    const headers = { "Content-Type": MSGPACK, ...(onProgress && { Accept: "text/event-stream" }) };
    const call = { ...options, headers, body, isLong: Boolean(onProgress) };
    const reply = onProgress
      ? await this.#transport.exchange("POST", path, call, (response) => resultOfEvents(response, onProgress))
      : decode(await this.#transport.send("POST", path, call));
    return reply as Reply;
  }
}
