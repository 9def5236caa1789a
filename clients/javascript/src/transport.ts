import { OpserveError } from "./error.js";

export interface ClientOptions {
  apiKey?: string;
  /** For a whole call, retries included. The default, 90,000, lets the server's own 504 come first. */
  timeoutMs?: number;
  /** How many times a 503 is tried again. The default is 3. */
  retries?: number;
  /** Told of each array that a listing leaves out. The default is console.warn. */
  onWarning?: (text: string) => void;
}

export interface CallOptions {
  signal?: AbortSignal;
}

export interface WorkOptions extends CallOptions {
  /** Told the share that is done, from 0 to 1. The server's --long-timeout then applies, and `timeoutMs` does not. */
  onProgress?: (done: number) => void;
}

export interface WriteOptions extends CallOptions {
  /** Write only if the upload has this `etag`. */
  ifMatch?: string;
  /** With `*`, write only if there is no such upload. */
  ifNoneMatch?: string;
}

export interface Call extends WriteOptions {
  query?: Record<string, string | number | undefined>;
  headers?: Record<string, string>;
  body?: Uint8Array | Blob;
  /** Whether it may take any time. */
  isLong?: boolean;
  /** Whether it changes an upload. */
  writes?: boolean;
}

const DEFAULT_RETRY_MS = 1000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
// opserve's own 503s, which say that nothing was written. A proxy may send its 503 after the server has done the work.
const NOTHING_WRITTEN = ["overloaded", "shutting_down", "cluster_unavailable", "storage_unavailable"];

function mayRepeat(call: Call, refusal: OpserveError): boolean {
  if (refusal.status !== 503) return false;
  return !call.writes || NOTHING_WRITTEN.includes(refusal.code ?? "");
}

/** What Retry-After asks for, and up to a quarter more so that refused clients do not come back together. */
function retryDelayMs(response: Response): number {
  const header = response.headers.get("Retry-After") ?? "";
  const asked = /^\d+$/.test(header) ? 1000 * Number(header) : Date.parse(header) - Date.now();
  return (Number.isNaN(asked) ? DEFAULT_RETRY_MS : Math.max(asked, 0)) * (1 + Math.random() / 4);
}

function sleep(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const timer = setTimeout(resolve, ms);
    signal.addEventListener("abort", () => {
      clearTimeout(timer);
      reject(signal.reason);
    });
  });
}

/** HTTP with the key, the timeout and retries. `fetch` keeps connections open and shares them. */
export class Transport {
  readonly warn: (text: string) => void;
  readonly #url: string;
  readonly #headers: Record<string, string>;
  readonly #timeoutMs: number;
  readonly #retries: number;

  constructor(url: string | URL, { apiKey, timeoutMs = 90_000, retries = 3, onWarning }: ClientOptions) {
    if (!(timeoutMs > 0)) throw new RangeError(`timeoutMs is ${timeoutMs}, but must be more than 0.`);
    this.#url = String(url).replace(/\/+$/, "");
    // In a page, a path such as /opserve leads to the page's own server.
    if (apiKey && !/^(https?:\/\/|\/(?!\/)|$)/i.test(this.#url)) {
      throw new TypeError("A key needs a URL with a scheme: https://, or http:// to send it in clear.");
    }
    this.#headers = apiKey ? { Authorization: `Bearer ${apiKey}` } : {};
    this.#timeoutMs = Math.min(timeoutMs, LONGEST_TIMER_MS);
    this.#retries = retries;
    this.warn = onWarning ?? ((text) => console.warn(`opserve: ${text}`));
  }

  async send(method: string, path: string, call: Call): Promise<Uint8Array> {
    return this.exchange(method, path, call, async (response) => new Uint8Array(await response.arrayBuffer()));
  }

  /** `read` is given the reply if that is a success. */
  async exchange<T>(method: string, path: string, call: Call, read: (response: Response) => Promise<T>): Promise<T> {
    const { query = {}, headers, body, signal, ifMatch, ifNoneMatch, isLong } = call;
    const conditions = {
      ...(ifMatch != null && { "If-Match": ifMatch }),
      ...(ifNoneMatch != null && { "If-None-Match": ifNoneMatch }),
    };
    const given = Object.entries(query).flatMap(([key, value]) => (value == null ? [] : [[key, String(value)]]));
    const url = `${this.#url}/v1/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
    const deadline = performance.now() + this.#timeoutMs;
    // AbortSignal.timeout would keep a timer for the whole period after each call has ended.
    const timeout = new AbortController();
    const expire = () => timeout.abort(new DOMException(`No answer within ${this.#timeoutMs} ms.`, "TimeoutError"));
    const timer = isLong ? undefined : setTimeout(expire, this.#timeoutMs);
    const request = {
      method,
      headers: { ...this.#headers, ...conditions, ...headers },
      body: body as Uint8Array<ArrayBuffer> | Blob | undefined,
      signal: signal ? AbortSignal.any([signal, timeout.signal]) : timeout.signal,
      // Following a redirect can turn the call into a GET. Unless one is an error, fetch keeps a copy of a file.
      ...(body instanceof Blob ? { redirect: "error" as const, window: null } : { redirect: "manual" as const }),
    };
    try {
      for (let retry = 0; ; retry++) {
        const response = await fetch(url, request);
        if (response.ok) return await read(response);
        const error = new OpserveError(response, await response.text());
        const delay = retryDelayMs(response);
        if (!(mayRepeat(call, error) && retry < this.#retries && performance.now() + delay < deadline)) throw error;
        await sleep(delay, request.signal);
      }
    } finally {
      clearTimeout(timer);
    }
  }
}
