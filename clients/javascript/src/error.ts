interface Problem {
  title?: string;
  code?: string;
  detail?: string;
  field?: string;
}

const LONGEST_EXCERPT = 200;

function readProblem(response: Response, body: string): Problem {
  if (response.headers.get("Content-Type")?.startsWith("application/problem+json")) {
    try {
      return { ...JSON.parse(body) };
    } catch {
      // Mislabelled or cut short: it is shown as text, as a proxy's page is.
    }
  }
  return { detail: body.trim().slice(0, LONGEST_EXCERPT) };
}

/** A reply that is not a success. One from a proxy has no `code`, and the start of its body as `detail`. */
export class OpserveError extends Error {
  override readonly name = "OpserveError";
  readonly status: number;
  readonly title: string;
  /** A stable name for the fault, such as `invalid_axis`. */
  readonly code: string | undefined;
  readonly detail: string;
  /** The field at fault, such as `inputs[0].shape`. */
  readonly field: string | undefined;
  /** What to search the server's log for. */
  readonly requestId: string | undefined;

  constructor(response: Response, body: string) {
    const { title = response.statusText, code, detail = "", field } = readProblem(response, body);
    super(`${response.status} ${code ?? title}${field ? ` at ${field}` : ""}: ${detail}`);
    this.status = response.status;
    this.title = title;
    this.code = code;
    this.detail = detail;
    this.field = field;
    this.requestId = response.headers.get("X-Request-Id") ?? undefined;
  }
}
