// Shows the state. Nothing here changes it, except through an action on a click.

import { curlLine } from "./api.js";
import { cardSections } from "./card.js";
import { $, element, isolated, percent, pngFile, whenChanged } from "./dom.js";
import { chosenModel, feedbackOn, select, state, suitsDrawing, take } from "./state.js";

const MOST_BARS = 10;
const SMALL_SIDE = 64; // such images are shown with sharp pixels

export function render() {
  const { current, mode, locked, problem } = state;
  const model = locked ? undefined : chosenModel();
  const answer = current?.answer;

  const notice = state.gone && model ? `${state.gone} is no longer served, so ${model.model} answers now.` : "";
  showProblem(problem === current?.failure?.message && model ? "" : problem || notice);
  $("model").hidden = $("about").hidden = document.querySelector("main").hidden = !model;
  showLogin(locked);
  if (!model) return;

  showModels(state.listing);
  $("model").value = JSON.stringify(state.choice);
  showSamples(model.card);
  const described = answer?.card ? answer : model; // a canary may have answered
  showCard(described.model, described.version, described.digest, described.card);

  $("modes").hidden = !suitsDrawing(model.card);
  $("photo-mode").ariaPressed = mode === "photo";
  $("draw-mode").ariaPressed = mode === "draw";
  $("photo").hidden = $("choose").hidden = $("samples").hidden = mode !== "photo";
  $("pad").hidden = mode !== "draw";

  showVerdict(current, answer, current?.failure, suitsDrawing(model.card));
  showPhoto(current, answer, current?.isUnshowable);
  showFiles(state.items);
  state.items.forEach((item) => item.showRow?.(item.answer, item.failure, item === current));
  showCount(state.items);
  showDetails(answer);
  showFeedback(answer, feedbackOn(current));
}

const showProblem = whenChanged((text) => Object.assign($("problem"), { textContent: text, hidden: !text }));

const showLogin = whenChanged((locked) => {
  $("login").hidden = !locked;
  if (locked) $("token").select();
});

const showModels = whenChanged(({ models }) => {
  const option = (text, model, version) => new Option(text, JSON.stringify({ model, version }));
  const live = models.filter((it) => it.role === "live");
  const pins = models.filter((it) => models.some((other) => other !== it && other.model === it.model) || state.choice.version);
  const pinned = pins.reverse().map((it) => option(`${it.model}, version ${it.version} only (${it.role})`, it.model, it.version));
  const canaryOf = (name) => {
    const canary = models.find((it) => it.model === name && it.role === "canary");
    return canary ? `, and ${canary.version} for ${canary.traffic}%` : "";
  };
  $("model").replaceChildren(
    ...live.map((it) => option(`${it.model}, version ${it.version}${canaryOf(it.model)}`, it.model, 0)),
    ...(pinned.length ? [element("optgroup", { label: "Keep to one version" }, ...pinned)] : []),
  );
});

const showCard = whenChanged((model, version, digest, card) =>
  $("card").replaceChildren(...cardSections({ model, version, digest, card })),
);

const showSamples = whenChanged(({ samples }) => {
  const buttons = Object.entries(samples).map(([label, png]) => {
    const onclick = () => take([pngFile(png, label.replace(/\W+/g, "-"))]);
    const image = element("img", { src: `data:image/png;base64,${png}`, alt: `Sample: ${label}`, className: "small" });
    return element("button", { type: "button", title: label, onclick }, image);
  });
  $("samples").replaceChildren(...(buttons.length ? ["Or try", ...buttons] : []));
});

const guess = ({ label, confidence }) => [isolated(label), `, ${percent(confidence)}`];

/** Why an answer is only a best guess, if it is. */
const doubt = (answer) => (answer?.unfamiliar ? "Unfamiliar" : answer?.uncertain ? "Uncertain" : "");

const showVerdict = whenChanged((item, answer, failure, isPlain) => {
  const say = (className, ...parts) => Object.assign($("answer"), { className }).replaceChildren(...parts);
  $("result").classList.toggle("unfamiliar", Boolean(doubt(answer)));
  if (doubt(answer)) say("label", `${doubt(answer)}. `, element("small", {}, "Best guess: ", ...guess(answer)));
  else if (answer) say("label", ...guess(answer));
  else if (failure) say("error", failure.message);
  else if (item) say("busy", "Classifying…");
  else say("hint", isPlain ? "Give it one item on a plain ground." : "Give it a photo.");

  const isGuarded = answer?.confidence < Math.max(...Object.values(answer?.probabilities ?? {}));
  const guard = isGuarded ? "Its rule chose this class, so as not to miss it. " : "";
  const warning = answer?.unfamiliar ? "This is unlike its training photos. " : guard;
  $("remark").textContent = answer ? `${warning}Version ${answer.version} answered in ${Math.round(answer.milliseconds)} ms.` : "";
  $("retry").hidden = !failure || [400, 413].includes(failure.status);
  $("saw").hidden = !answer?.card;
  if (answer?.card) drawSeen(atob(answer.picture), answer.card);
});

function drawSeen(bytes, { height, width, channels }) {
  const rgba = Uint8ClampedArray.from({ length: 4 * height * width }, (_, at) =>
    at % 4 === 3 ? 255 : bytes.charCodeAt(channels * Math.floor(at / 4) + ((at % 4) % channels)),
  );
  Object.assign($("seen"), { width, height }).getContext("2d").putImageData(new ImageData(rgba, width), 0, 0);
}

// Each photo gets a new <img>, since an old one keeps its picture until the next has loaded.
const showPhoto = whenChanged((item, answer, isUnshowable) => {
  $("empty").hidden = Boolean(item);
  $("name").replaceChildren(item ? isolated(item.file.name) : "");
  const src = isUnshowable ? answer?.card && $("seen").toDataURL() : item?.url;
  if (isUnshowable && src) $("name").append(". This browser cannot show its format, so this is what the model saw.");
  if (src && src === $("preview").src) return;

  const image = element("img", { id: "preview", alt: "The chosen photo", draggable: false, hidden: !src });
  image.onload = () => image.classList.toggle("small", image.naturalWidth <= SMALL_SIDE);
  image.onerror = () => {
    item.isUnshowable = true; // the server reads more formats than a browser, such as HEIC
    render();
  };
  $("preview").replaceWith(src ? Object.assign(image, { src }) : image);
});

const showFiles = whenChanged((items) => {
  $("files").hidden = items.length < 2;
  $("files").replaceChildren(...items.map(fileRow));
});

function showCount(items) {
  const failed = items.filter((it) => it.failure).length;
  const answered = items.filter((it) => it.answer).length;
  $("count").hidden = items.length < 2;
  $("count").textContent = `${items.length} files: ${answered} answered${failed ? `, ${failed} failed` : ""}`;
}

function fileRow(item) {
  const outcome = element("span", {});
  const button = element("button", { type: "button", onclick: () => select(item) }, isolated(item.file.name), outcome);
  item.showRow = whenChanged((answer, failure, isCurrent) => {
    button.ariaCurrent = isCurrent;
    button.tabIndex = isCurrent ? 0 : -1; // the arrow keys reach the others
    outcome.className = failure ? "error" : doubt(answer) ? "doubt" : "";
    if (!answer) return outcome.replaceChildren(failure?.message ?? "…");
    const version = answer.version === chosenModel().version ? "" : `, by version ${answer.version}`;
    outcome.replaceChildren(...guess(answer), doubt(answer) && `, ${doubt(answer).toLowerCase()}`, version);
  });
  return element("li", {}, button);
}

const showDetails = whenChanged((answer) => {
  $("details").hidden = !answer;
  const ranked = Object.entries(answer?.probabilities ?? {}).sort((a, b) => b[1] - a[1]);
  const bar = ([label, share]) =>
    element("li", {}, isolated(label), element("progress", { value: share, ariaLabel: label }), element("span", {}, percent(share)));
  $("bars").replaceChildren(...ranked.slice(0, MOST_BARS).map(bar));
  const labels = ranked.map(([label]) => label).sort(new Intl.Collator(undefined, { numeric: true }).compare);
  const chosen = [state.current?.actual, answer?.label].find((it) => labels.includes(it));
  $("actual").replaceChildren(...labels.map((label) => new Option(label, label, false, label === chosen)));
  if (!answer) return;
  const { file, url } = state.current;
  $("curl").textContent = curlLine(answer.path, file, state.token);
  Object.assign($("save"), { href: url, download: file.name }).replaceChildren(isolated(file.name));
});

const showFeedback = whenChanged((answer, feedback) => {
  $("send").ariaDisabled = $("actual").disabled = Boolean(feedback?.mayCount);
  $("receipt").className = feedback?.failure ? "error" : "";
  if (!feedback) return $("receipt").replaceChildren();
  $("actual").value = feedback.actual;
  const { label, version } = feedback.answer;
  const receipt = `Counted as ${feedback.actual === label ? "right" : "wrong"} in version ${version}'s live accuracy.`;
  const trouble = feedback.failure && feedback.mayCount ? "The server did not answer, but may still count it." : feedback.failure?.message;
  $("receipt").textContent = trouble ?? (feedback.isSending ? "Sending…" : receipt);
});
