import { OpserveError } from "./error.js";

async function* lines(body: ReadableStream<Uint8Array>): AsyncGenerator<string> {
  const reader = body.getReader();
  const decoder = new TextDecoder();
  let unfinished = "";
  try {
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      const parts = decoder.decode(piece.value, { stream: true }).split("\n");
      parts[0] = unfinished + parts[0];
      unfinished = parts.pop()!;
      yield* parts;
    }
  } finally {
    await reader.cancel().catch(() => {}); // which stops the work, if the caller's function threw
  }
}

/** The result that a reply's server-sent events end in. */
export async function resultOfEvents(
  response: Response,
  onProgress: (done: number) => void,
  parse: (json: string) => any = JSON.parse,
): Promise<unknown> {
  let name = "";
  for await (const line of lines(response.body!)) {
    if (line.startsWith("event:")) name = line.slice(6).trim();
    if (!line.startsWith("data:")) continue;
    const data = parse(line.slice(5));
    if (name === "progress") onProgress(data.done);
    if (name === "result") return data;
    if (name === "error") {
      const headers = new Headers(response.headers);
      headers.set("Content-Type", "application/problem+json");
      throw new OpserveError(new Response(null, { status: data.status, headers }), line.slice(5));
    }
  }
  throw new TypeError("The events ended with no result.");
}

export function fromBase64(text: string): Uint8Array {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}
