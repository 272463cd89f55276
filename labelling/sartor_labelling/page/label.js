import { $, element, isolated, whenChanged } from "./dom.js";

const SET_ASIDE = "";
const DIGITS = [..."1234567890"];

// The server owns `view`. Only the corrections that are not yet confirmed live here.
let view = { classes: [], tiles: [] };
let [corrections, marked, busy] = [new Map(), 0, false];
let latest = 0; // the request whose answer may be shown
let wereSwapped = false; // the photos, by someone else

const number = (count) => count.toLocaleString("en");
const labelOf = (tile) => corrections.get(tile.photo) ?? tile.label;
const photosIn = (shown) => shown.tiles.map((tile) => tile.photo).join();

async function ask(path, body) {
  const ticket = ++latest;
  const options = body && { method: "POST", body: JSON.stringify({ revision: view.revision, ...body }) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("`sartor label` is not running. All that you confirmed is saved.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(`${body ? "Nothing was changed: " : ""}${answer.error}`);
  if (ticket !== latest) return;
  if (photosIn(answer) !== photosIn(view)) {
    [corrections, marked, wereSwapped] = [new Map(), 0, !body && hasTiles()];
  }
  const names = new Set([SET_ASIDE, ...answer.classes.map((entry) => entry.name)]);
  corrections = new Map([...corrections].filter(([, name]) => names.has(name)));
  view = answer;
  draw();
}

function report(notice, error) {
  notice.textContent = error?.message ?? "";
  notice.hidden = !error;
}

// Returns whether it was done.
async function act(path, body, notice = $("problem")) {
  if (busy) return false;
  if (wereSwapped && path === "confirm") {
    wereSwapped = false;
    report(notice, new Error("Nothing was changed: another tab or program has brought up other photos. Check them, and confirm again."));
    return false;
  }
  busy = true;
  draw();
  const error = await ask(path, body).then(() => null, (failure) => failure);
  busy = false;
  report(notice, error);
  draw();
  return !error;
}

async function follow(wasLost) {
  const error = busy ? null : await ask("state").then(() => null, (failure) => failure);
  if (error || wasLost) report($("problem"), error);
  setTimeout(follow, view.tiles.length || view.prepared ? 1000 : 250, Boolean(error));
}

function mark(at) {
  marked = Math.max(0, Math.min(at, view.tiles.length - 1));
  draw();
  $("tiles").children[marked]?.focus();
}

function correct(name) {
  if (busy || !view.tiles.length) return;
  corrections.set(view.tiles[marked].photo, name);
  mark(marked + 1);
}

function askForName(purpose, onName, { withOld = false } = {}) {
  $("purpose").textContent = purpose;
  $("old").hidden = !withOld;
  $("old").value = view.suggested ?? view.classes[0].name;
  $("name").value = "";
  report($("refusal"), null);
  $("naming").onsubmit = async (event) => {
    event.preventDefault();
    if (!(await onName($("name").value.trim()))) return;
    $("naming").close();
    mark(marked);
  };
  $("naming").showModal();
}

function find(text) {
  const names = view.classes.map((entry) => entry.name);
  const lower = (name) => name.toLowerCase();
  const exact = names.filter((name) => name === text);
  const same = exact.length ? exact : names.filter((name) => lower(name) === lower(text));
  const found = same.length ? same : names.filter((name) => lower(name).includes(lower(text)));
  if (found.length === 1) correct(found[0]);
  else report($("refusal"), new Error(found.length ? `That could be ${found.join(", ")}.` : "There is no such class."));
  return found.length === 1;
}

const isShown = () => [...$("tiles").querySelectorAll("img")].every((image) => image.complete);
const hasTiles = () => view.tiles.length > 0;

// Each button's id, with whether it applies now and what it does.
const actions = {
  // Waiting for the pictures keeps a second press from confirming what nobody has seen.
  confirm: [() => hasTiles() && isShown(), () => act("confirm", { labels: view.tiles.map(labelOf) })],
  undo: [() => corrections.size || view.can_undo, () => {
    if (!corrections.size) return act("undo", {});
    const last = [...corrections.keys()].pop();
    corrections.delete(last);
    mark(view.tiles.findIndex((tile) => tile.photo === last));
  }],
  aside: [hasTiles, () => correct(SET_ASIDE)],
  keep: [() => view.tiles[marked]?.was, () => correct(view.tiles[marked].was)],
  zoom: [hasTiles, () => {
    const { photo, path } = view.tiles[marked];
    Object.assign($("large").firstChild, { src: `photos/${photo}/large?${view.revision}`, alt: path });
    $("large").showModal();
  }],
  find: [hasTiles, () => askForName("The marked photo's class", find)],
  add: [() => view.revision, () => askForName("A new class", (name) => act("add", { name }, $("refusal")))],
  rename: [() => view.revision, () => askForName(
    "Rename a class. Another class's name merges the two.",
    (name) => act("rename", { old: $("old").value, new: name }, $("refusal")),
    { withOld: true },
  )],
};

const drawTiles = whenChanged(() => {
  const hadFocus = $("tiles").contains(document.activeElement) || document.activeElement === document.body;
  $("tiles").replaceChildren(...view.tiles.map(({ photo, path, copies, was }, at) => element(
    "button",
    { onclick: () => mark(at), title: path },
    element("img", { src: `photos/${photo}/small?${view.revision}`, alt: path, onload: draw, onerror: draw }),
    element("bdi", {}),
    was ? element("small", {}, "labelled ", isolated(was)) : "",
    copies ? element("small", {}, copies > 1 ? `and ${copies} copies` : "and a copy") : "",
  )));
  if (hadFocus) $("tiles").children[marked]?.focus({ preventScroll: true });
});

const drawClasses = whenChanged(() => {
  $("classes").replaceChildren(...view.classes.map(({ name, count }, at) => element(
    "button",
    { onclick: () => correct(name) },
    ...(at < DIGITS.length ? [element("kbd", {}, DIGITS[at]), " "] : []),
    isolated(name), " ", element("small", {}, number(count)),
  )));
  for (const id of ["old", "names"]) $(id).replaceChildren(...view.classes.map(({ name }) => new Option(name, name)));
});

const drawQuestion = whenChanged((suggested, areSuspects, isPrepared) => {
  const [question, advice] = {
    suspects: [["Should these be ", isolated(suggested), "?"], "A model doubts their labels, but it is often wrong. Confirming gives them this class, so first mark each one that is not, and keep its label or choose another."],
    asking: [["Are these all ", isolated(suggested), "?"], "Mark each one that is not, by tapping or with the arrow keys, and choose its class below. Then confirm."],
    waiting: [["Getting the photos ready…"], ""],
    done: [["Nothing is left to label."], `The labels are in ${view.file}. Stop the command with Ctrl-C, and run sartor train.`],
  }[suggested ? (areSuspects ? "suspects" : "asking") : isPrepared ? "done" : "waiting"];
  $("question").replaceChildren(...question);
  $("advice").textContent = advice;
});

function draw() {
  if (!view.revision) return;
  drawQuestion(view.suggested, Boolean(view.tiles[0]?.was), view.prepared);
  drawTiles(photosIn(view));
  drawClasses(JSON.stringify(view.classes));
  view.tiles.forEach((tile, at) => {
    const [button, label] = [$("tiles").children[at], labelOf(tile)];
    button.querySelector("bdi").textContent = label || "set aside";
    button.className = label === SET_ASIDE ? "changed aside" : label === view.suggested ? "" : "changed";
    button.ariaCurrent = at === marked;
    button.tabIndex = at === marked ? 0 : -1;
  });
  for (const [id, [applies]] of Object.entries(actions)) $(id).ariaDisabled = busy || !applies();
  $("keep").hidden = !view.tiles[0]?.was;

  const others = { "to check": view.suspects, "set aside": view.set_aside, unreadable: view.unreadable };
  const counts = [["labelled", view.labelled], ["left", view.left], ...Object.entries(others).filter(([, count]) => count)];
  $("counts").textContent = counts.map(([what, count]) => `${number(count)} ${what}`).join(" · ");
  const { right, of } = view.recent;
  $("recent").textContent = of
    ? `${right} of the last ${of} suggestions were right. It asks about the hardest photos first, so when nearly all of these are right, you can stop.`
    : "";
  $("reading").textContent = view.prepared ? ""
    : view.read < view.total ? `Read ${number(view.read)} of ${number(view.total)} photos.` : "Checking the labels…";
}

function onKey(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if ($("large").open && key === "z") return $("large").close();
  if (document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
  const columns = getComputedStyle($("tiles")).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  const button = [...$("actions").children].find((candidate) => candidate.dataset.key === key)
    ?? $("classes").children[DIGITS.indexOf(key)];
  if ((!step && !button) || (key === "Enter" && event.target.closest("footer"))) return;
  event.preventDefault();
  if (step) mark(marked + step);
  else if (!event.repeat) button.click();
}

for (const [id, [applies, run]] of Object.entries(actions)) {
  $(id).onclick = async () => {
    if (busy || !applies()) return;
    await run();
    if (!document.querySelector("dialog[open]")) mark(marked);
  };
}
$("cancel").onclick = () => $("naming").close();
$("large").onclick = () => $("large").close();
addEventListener("keydown", onKey);
follow(false);
