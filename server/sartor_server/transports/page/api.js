// Calls the server. Every failure becomes a message that says what to do.

const SILENCE = 10; // seconds without a byte either way, after which a call is given up
const PATIENCE = 60; // seconds for which a busy server is asked again
const MAX_FILE_BYTES = 64 * 2 ** 20;

export class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

// Unlike fetch, XMLHttpRequest tells a slow upload from a server that has stopped.
export function call(path, { token, body, signal }) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    let timer;
    const wait = () => {
      clearTimeout(timer);
      timer = setTimeout(giveUp, 1000 * SILENCE);
    };
    const giveUp = () => {
      const message = `The server has not answered for ${SILENCE} seconds. Check it and your connection.`;
      reject(new Failure(message));
      request.abort();
    };
    request.onprogress = request.upload.onprogress = wait;
    request.onloadend = () => {
      clearTimeout(timer);
      if (request.status === 200 && request.response) resolve(request.response);
      else reject(new Failure(explain(request, token), request.status));
    };
    signal?.addEventListener("abort", () => request.abort());
    request.open(body ? "POST" : "GET", path);
    request.responseType = "json";
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.send(body);
    wait();
  });
}

// A busy server says 429 before it has done anything, so asking again is safe.
export async function callPatiently(path, options) {
  const until = Date.now() + 1000 * PATIENCE;
  for (let pause = 100; ; pause = Math.min(2 * pause, 2000)) {
    try {
      return await call(path, options);
    } catch (failure) {
      if (failure.status !== 429 || Date.now() > until) throw failure;
    }
    await new Promise((resolve) => setTimeout(resolve, pause * (0.5 + Math.random())));
    options.signal?.throwIfAborted();
  }
}

function explain({ status, response }, token) {
  if (!status) return "Cannot reach the server. Check that it is running, and your connection.";
  if (status === 401) return token ? "That token is wrong." : "";
  if (typeof response?.error === "string") return response.error.replace(/^./, (it) => it.toUpperCase());
  if (status === 413) return "A proxy refused so large a file. Choose a smaller one, or raise the proxy's limit.";
  return `A proxy answered with status ${status} in the server's place. Check that the server is running behind it.`;
}

export function checkToken(token) {
  if (!/^[ -~]+$/.test(token)) {
    throw new Failure("A token has no accents or curly quotes. Paste it again without them.");
  }
}

export async function checkFile(file) {
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Failure("This is a folder, or a file that has changed. Choose the photos themselves.", 400);
  });
  if (!file.size) throw new Failure("This file is empty. Choose another.", 400);
  if (file.size > MAX_FILE_BYTES) throw new Failure("This file is over 64 MiB. Save it smaller.", 400);
}

export function curlLine(path, file, token) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const header = token ? ' -H "Authorization: Bearer $SARTOR_TOKEN"' : "";
  return `curl${header} --data-binary ${quoted(`@./${file.name}`)} ${quoted(new URL(path, location).href)}`;
}
