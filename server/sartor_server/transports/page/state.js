// All that the page knows, and every action that changes it.
//
// An action that asks about images starts a new round and aborts the one before. A late answer
// can therefore never be shown beside a newer image.

import { call, callPatiently, checkFile, checkToken } from "./api.js";

const POLL = 2000; // milliseconds
const AT_ONCE = 3; // uploads

export const state = {
  token: "",
  locked: false, // the server wants a token, or another one
  problem: "", // with the server as a whole
  gone: "", // a model that the user had chosen, and that is no longer served
  listing: null,
  choice: null, // { model, version }; version 0 follows the live one
  mode: "photo",
  items: [], // { file, url }, and later `answer` or `failure`, and the user's `actual` label
  current: null, // the item whose details are shown
};

let changed = () => {};
let round = new AbortController();
const kept = { photo: [], draw: [] }; // the items of each mode
const feedbacks = new Map(); // they outlast their items, since a photo can be chosen again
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
  const hadProblem = Boolean(state.problem);
  try {
    const inUse = await call("v1/models?loaded_only=1", state);
    const summary = JSON.stringify(inUse.models.map((it) => [it.model, it.version, it.digest, it.role, it.traffic]));
    const seen = whole || summary !== loaded ? await call("v1/models", state) : state.listing;
    const listing = JSON.stringify(seen) === JSON.stringify(state.listing) ? state.listing : seen;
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
    if (gone && gone !== state.choice.model) state.gone = gone;
  }
  if (state.listing?.models.some((it) => it.model === state.gone)) state.gone = "";
  const isBack = hadProblem && !state.problem && state.items.some(({ failure }) => failure && !isRefusal(failure));
  const isOutdated = loaded !== loadedBefore && state.items.some(({ answer }) => answer && !couldAnswer(answer));
  if (isBack || isOutdated || identity(chosenModel()) !== identity(before)) followModel();
  changed();
}

const identity = (it) => it && `${it.model}/${it.version}/${it.digest}`;

const isRefusal = ({ status }) => status >= 400 && status < 500;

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
  Object.assign(state, { choice, gone: "" });
  followModel();
}

export function setMode(mode) {
  if (mode !== state.mode) show(kept[mode], mode);
}

export function take(files, mode = "photo") {
  for (const { url } of kept[mode]) URL.revokeObjectURL(url);
  kept[mode] = files.map((file) => ({ file, url: URL.createObjectURL(file) }));
  state.gone = "";
  show(kept[mode], mode);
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
  const reply = await callPatiently(`${path}&pictures=1`, { token: state.token, body: file, signal }).catch(async (failure) => {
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

const feedbackKey = ({ file, answer }) => JSON.stringify([answer?.model, file.name, file.size, file.lastModified]);

export const feedbackOn = (item) => item && feedbacks.get(feedbackKey(item));

// An image counts once for each model. A call that was not clearly refused may have counted too.
export async function sendFeedback(actual) {
  const { answer } = state.current;
  const key = feedbackKey(state.current);
  if (feedbacks.get(key)?.mayCount) return;
  feedbacks.set(key, { answer, actual, mayCount: true, isSending: true });
  changed();
  const body = JSON.stringify({ model: answer.model, version: answer.version, predicted: answer.label, actual });
  const failure = await callPatiently("v1/feedback", { token: state.token, body }).then(() => null, (it) => it);
  feedbacks.set(key, { answer, actual, failure, mayCount: !failure || !isRefusal(failure) });
  changed();
}
