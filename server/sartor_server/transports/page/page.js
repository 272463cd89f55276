// Text from the server enters the page through textContent alone, so it can never be markup.

import { sketchpad } from "./drawing.js";

const $ = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const MOST_BARS = 20;
const PROMPT = "Give it one item on a plain ground.";

let token = "";
let models = [];
let image = null;
let latest = 0; // an answer to any earlier question is dropped

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(path, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers });
  $("login").hidden = response.status !== 401;
  if (response.status === 401) {
    $("token").focus();
    throw new Error(token ? "That token is wrong." : "Enter the token to begin.");
  }
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content;
}

function say(message) {
  Object.assign($("answer"), { textContent: message, className: "" });
  $("bars").replaceChildren();
  $("seen").getContext("2d").reset();
}

async function loadModels() {
  try {
    const listing = await call("v1/models");
    models = listing.models;
    $("model").replaceChildren(...models.map((it) => new Option(`${it.model}, version ${it.version}`)));
    const name = listing.default_model || models[0]?.model;
    $("model").selectedIndex = Math.max(0, models.findIndex((it) => it.model === name && it.role === "live"));
    if (models.length) chooseModel();
    else say("The server has no model yet.");
  } catch (error) {
    say(error.message);
  }
}

function chooseModel() {
  const { card, digest } = models[$("model").selectedIndex];
  const pairs = (entries) => Object.entries(entries).map((entry) => entry.join(" ")).join(", ");
  const accuracy = card.metrics.test_accuracy;
  const facts = {
    Kind: card.model,
    Input: `${card.height}×${card.width} pixels, ${card.channels > 1 ? "colour" : `${card.form.ground} ground`}`,
    Classes: card.labels.join(", "),
    Data: card.data?.name ?? "unknown",
    Accuracy: accuracy === undefined ? "unverified" : percent(accuracy),
    Metrics: pairs(card.metrics),
    Recipe: pairs(card.recipe),
    Digest: digest,
  };
  $("card").replaceChildren(
    ...Object.entries(facts).flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]),
  );
  classify(image);
}

async function classify(file) {
  const question = ++latest;
  const chosen = models[$("model").selectedIndex];
  image = file;
  if (!chosen) return;
  if (!file) return say(chosen.card.channels > 1 ? "Give it a photo." : PROMPT);
  const query = new URLSearchParams({ model: chosen.model, version: chosen.version, pictures: 1 });
  try {
    const { predictions } = await call(`v1/classify?${query}`, { method: "POST", body: file });
    if (question === latest) showAnswer(predictions[0], chosen.card);
  } catch (error) {
    if (question === latest) say(error.message);
  }
}

function showAnswer({ label, confidence, unfamiliar, probabilities, picture }, { height, width, channels }) {
  const guess = `${label}, ${percent(confidence)}`;
  const textContent = unfamiliar ? `Unfamiliar. Best guess: ${guess}` : guess;
  Object.assign($("answer"), { textContent, className: "label" });
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).slice(0, MOST_BARS);
  $("bars").replaceChildren(
    ...ranked.map(([name, share]) =>
      element(
        "li",
        {},
        element("span", {}, name),
        element("progress", { value: share, ariaLabel: name }),
        element("span", {}, percent(share)),
      ),
    ),
  );
  const bytes = atob(picture);
  const rgba = Uint8ClampedArray.from({ length: 4 * height * width }, (_, at) =>
    at % 4 === 3 ? 255 : bytes.charCodeAt(channels * Math.floor(at / 4) + ((at % 4) % channels)),
  );
  Object.assign($("seen"), { width, height }).getContext("2d").putImageData(new ImageData(rgba, width), 0, 0);
}

const pad = sketchpad($("canvas"), classify);

function take(file) {
  if (!file) return;
  pad.show(file);
  classify(file);
}

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  take(target.files[0]);
  target.value = "";
};
$("clear").onclick = () => {
  pad.clear();
  classify(null);
};
$("model").onchange = chooseModel;
$("login").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value.trim();
  loadModels();
};
document.onpaste = (event) => take(event.clipboardData.files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  take(event.dataTransfer.files[0]);
};

loadModels();
