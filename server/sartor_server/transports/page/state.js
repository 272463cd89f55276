// All that the page knows, and every action that changes it.
//
// An action that asks about images starts a new round and aborts the one before. A late answer
// can therefore never be shown beside a newer image.

import { call, checkFile, checkToken } from "./api.js";

const POLL = 2000; // milliseconds
const AT_ONCE = 3; // uploads

export const state = {
  token: "",
  locked: false, // the server wants a token, or another one
  problem: "", // with the server as a whole
  notice: "", // of a change that the user did not ask for
  listing: null,
  choice: null, // { model, version }; version 0 follows the live one
  mode: "photo",
  items: [], // { file, url, feedback }, and later `answer` or `failure`
  current: null, // the item whose details are shown
};

let changed = () => {};
let round = new AbortController();
let photos = []; // kept while drawing
let looks = 0; // at the listing; only the latest counts
let loaded = ""; // the versions in use, as last seen

export async function start(onChange) {
  changed = onChange;
  await refresh();
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, POLL));
    if (!state.locked && !document.hidden) await refresh();
  }
}

export function chosenModel() {
  const { model, version } = state.choice ?? {};
  const versions = state.listing?.models.filter((it) => it.model === model) ?? [];
  return versions.find((it) => (version ? it.version === version : it.role === "live"));
}

export const suitsDrawing = (card) => card.channels === 1 && card.form.framing !== "full";

// Polls the short listing, and fetches the one with every stored version only after a change.
async function refresh({ whole = Boolean(state.choice?.version) } = {}) {
  const look = ++looks;
  const [before, loadedBefore] = [chosenModel(), loaded];
  try {
    const inUse = await call("v1/models?loaded_only=1", state);
    const summary = JSON.stringify(inUse.models.map((it) => [it.model, it.version, it.digest, it.role, it.traffic]));
    const listing = whole || summary !== loaded ? await call("v1/models", state) : state.listing;
    if (look !== looks) return;
    loaded = summary;
    const problem = listing.models.length ? "" : "The server has no model yet. This page will notice when it does.";
    Object.assign(state, { listing, problem, locked: false });
  } catch (failure) {
    if (look !== looks) return;
    Object.assign(state, { problem: failure.message, locked: failure.status === 401 });
  }
  if (!chosenModel() && state.listing?.models.length) {
    const gone = state.choice?.model;
    state.choice = fallback();
    if (gone && gone !== state.choice.model) state.notice = `${gone} is no longer served, so ${state.choice.model} answers now.`;
  }
  const isOutdated = loaded !== loadedBefore && state.items.some(({ answer }) => answer && !couldAnswer(answer));
  if (isOutdated || identity(chosenModel()) !== identity(before)) followModel();
  changed();
}

export const identity = (it) => it && `${it.model}/${it.version}/${it.digest}`;

const couldAnswer = (answer) =>
  state.listing.models.some((it) => identity(it) === identity(answer) && (it.traffic || it === chosenModel()));

function fallback() {
  const live = state.listing.models.filter((it) => it.role === "live").map((it) => it.model);
  return { model: [state.choice?.model, state.listing.default_model, ...live].find((it) => live.includes(it)), version: 0 };
}

function followModel() {
  if (state.mode === "draw" && chosenModel() && !suitsDrawing(chosenModel().card)) setMode("photo");
  else classifyAll();
}

export function choose(choice) {
  Object.assign(state, { choice, notice: "" });
  followModel();
}

export function setMode(mode) {
  if (mode !== state.mode) show(mode === "photo" ? photos : [], mode);
}

export function take(files, mode = "photo") {
  const replaced = mode === "photo" ? [...photos, ...state.items] : state.items;
  for (const { url } of replaced) URL.revokeObjectURL(url);
  const items = files.map((file) => ({ file, url: URL.createObjectURL(file), feedback: {} }));
  if (mode === "photo") photos = items;
  state.notice = "";
  show(items, mode);
}

function show(items, mode) {
  Object.assign(state, { mode, items, current: items[0] });
  classifyAll();
}

export function select(item) {
  state.current = item;
  changed();
}

export function classifyAll() {
  round.abort();
  const { signal } = (round = new AbortController());
  for (const item of state.items) item.answer = item.failure = undefined;
  changed();
  const waiting = state.items.values();
  const work = async () => {
    for (const item of waiting) {
      const outcome = await classify(item.file, signal).then((answer) => ({ answer }), (failure) => ({ failure }));
      if (signal.aborted) return;
      Object.assign(item, outcome);
      if (outcome.failure?.status === 0) for (const other of waiting) other.failure = outcome.failure;
      changed();
    }
  };
  if (chosenModel()) Array.from({ length: AT_ONCE }, work);
}

async function classify(file, signal) {
  await checkFile(file);
  signal.throwIfAborted();
  const { model, version } = state.choice;
  const path = `v1/classify?${new URLSearchParams(version ? { model, version } : { model })}`;
  const started = performance.now();
  const reply = await call(`${path}&pictures=1`, { token: state.token, body: file, signal }).catch(async (failure) => {
    if ([401, 404].includes(failure.status)) await refresh({ whole: true });
    throw failure;
  });
  const milliseconds = performance.now() - started;
  // The model that answered may be newer than the listing, and its card says how to read the picture.
  const answerer = () => state.listing.models.find((it) => it.model === model && it.digest === reply.digest);
  if (!answerer()) await refresh({ whole: true });
  return { ...reply, ...reply.predictions[0], card: answerer()?.card, path, milliseconds };
}

export async function useToken(token) {
  try {
    checkToken(token);
  } catch (failure) {
    state.problem = failure.message;
    return changed();
  }
  state.token = token;
  await refresh();
  if (!state.locked) classifyAll();
}

// An image counts once for each version. A call that got no answer may have counted too.
export async function sendFeedback(actual) {
  const { answer, feedback } = state.current;
  const key = identity(answer);
  if (feedback[key]?.mayCount) return;
  feedback[key] = { actual, mayCount: true, isSending: true };
  changed();
  const body = JSON.stringify({ model: answer.model, version: answer.version, predicted: answer.label, actual });
  const failure = await call("v1/feedback", { token: state.token, body }).then(() => null, (it) => it);
  feedback[key] = { actual, failure, mayCount: !failure || Boolean(failure.timedOut) };
  changed();
}
