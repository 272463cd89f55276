// A model's card, as a few lists of facts.

import { element, isolated, percent } from "./dom.js";

const whole = (number) => number.toLocaleString("en");
const METRICS = {
  test_accuracy: ["Accuracy", (it) => percent(it, 2)],
  test_images: ["Test images", whole],
  log_loss: ["Log loss", (it) => it.toFixed(3)],
  calibration_error: ["Calibration error", (it) => percent(it, 2)],
  parameters: ["Parameters", whole],
};
const NAMES = { lr: "Learning rate", name: "Recipe" };

const named = (key) => NAMES[key] ?? key.replaceAll("_", " ").replace(/^./, (it) => it.toUpperCase());

function worded(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.join(", ");
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

function section(title, facts) {
  const rows = facts.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, isolated(text))]);
  return element("section", {}, element("h2", {}, title), element("dl", {}, ...rows));
}

export function cardSections({ model, version, digest, card }) {
  const metrics = Object.entries(card.metrics).map(([key, value]) => {
    const [name, format] = METRICS[key] ?? [named(key), worded];
    return [name, format(value)];
  });
  const recipe = Object.entries(card.recipe).filter(([, value]) => value !== null);
  const labels = card.labels.map((label) => element("li", {}, isolated(label)));
  return [
    section("Model", [
      ["Name", model],
      ["Version", String(version)],
      ["Kind", card.model],
      ["Input", `${card.height}×${card.width} pixels, ${card.channels > 1 ? "colour" : "grey"}`],
      ["Data", card.data?.name ?? "unknown"],
      ["Digest", digest],
    ]),
    section("Measured", "test_accuracy" in card.metrics ? metrics : [["Accuracy", "unverified"], ...metrics]),
    section("Settings", recipe.map(([key, value]) => [named(key), worded(value)])),
    element("section", {}, element("h2", {}, `${whole(labels.length)} classes`), element("ul", {}, ...labels)),
  ];
}
