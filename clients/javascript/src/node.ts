/// <reference types="node" />
/** What needs Node's file system, apart from the rest so that a page need not load it. */
import { randomUUID } from "node:crypto";
import { type FileHandle, open, realpath, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";

function unlessAbsent(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT") throw error;
}

/** A stream for `downloadFile` and `exportFile`. A file at `path` is replaced only once all has arrived, and keeps its mode. */
export function fileAt(path: string): WritableStream<Uint8Array> {
  let draft: string | undefined;
  let file: FileHandle | undefined;

  async function discard() {
    await file?.close();
    if (draft) await rm(draft, { force: true });
  }

  /** A stream whose own step has failed is not aborted, so it has to clean up for itself. */
  async function fail(error: unknown): Promise<never> {
    await discard();
    throw error;
  }

  async function begin() {
    const old = await stat(path).catch(unlessAbsent);
    if (old && !old.isFile()) throw new TypeError(`${path} is not a regular file, so a download cannot replace it.`);
    if (old) path = await realpath(path); // a link goes on pointing at the file
    draft = join(dirname(path), `.opserve-${randomUUID()}.part`);
    file = await open(draft, "wx", old ? 0o600 : 0o666); // nobody may open the draft of a private file
    if (old) await file.chmod(old.mode);
  }

  async function finish() {
    await file!.sync();
    await file!.close();
    await rename(draft!, path);
  }

  return new WritableStream({
    start: () => begin().catch(fail),
    write: (bytes) => file!.appendFile(bytes).catch(fail),
    close: () => finish().catch(fail),
    abort: discard,
  });
}
