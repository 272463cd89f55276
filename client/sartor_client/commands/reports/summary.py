"""An evaluation or a comparison as a terminal summary, and as a row for each image."""

import csv
from pathlib import Path
from typing import Any

from sartor_client.evaluation.result import Evaluation
from sartor_core.console.tables import short_names, table
from sartor_core.files import replacing
from sartor_core.inference.answers import FLAGS
from sartor_core.statistics.promises import described
from sartor_core.text import cell, counted, printable, quoted

_CLASSES_ON_SCREEN, _FLIPS_ON_SCREEN = 10, 3


def of_evaluation(result: dict[str, Any]) -> str:
    low, high = result["accuracy_interval"]
    latency = ", ".join(f"{name} {ms:.1f}" for name, ms in result["batch_latency_ms"].items())
    flagged = "".join(f", {result[name]:,} {name}" for name in FLAGS if result[name])
    auc = "" if result["auc"] is None else f", AUC {result['auc']:.4f}"
    top = f"Top-3 {result['top_k_accuracy']['3']:.2%}, log" if len(result["classes"]) > 3 else "Log"
    return "\n".join(
        [
            printable(f"{result['model']} version {result['version']} on {result['data']}"),
            f"Accuracy {result['accuracy']:.2%} ({result['correct']:,} of {result['total']:,}), "
            f"95% interval {low:.2%} to {high:.2%}",
            f"Balanced accuracy {result['balanced_accuracy']:.2%}{auc}",
            *described(result["rule"]),
            f"{top} loss {result['log_loss']:.3f}, "
            f"calibration error {result['calibration_error']:.2%}{flagged}",
            f"{result['images_per_second']:,.0f} images/s; batch latency in ms: {latency}",
            "",
            _class_table(result),
        ]
    )


def _class_table(result: dict[str, Any]) -> str:
    classes = result["classes"]
    labels = [entry["label"] for entry in classes]
    if len(classes) > _CLASSES_ON_SCREEN:
        present, names = (entry for entry in classes if entry["support"]), short_names(labels, 30)
        weakest = sorted(present, key=lambda entry: entry["recall"])[:_CLASSES_ON_SCREEN]
        rows = [
            [names[entry["label"]], *_percentages(entry), entry["support"]] for entry in weakest
        ]
        text = table(["weakest classes", "prec.", "acc.", "F1", "images"], rows, "<>>>>")
        return "\n".join([text, *_rest(len(classes) - len(rows), "classes")])
    marks = titles = list(short_names(labels, 11).values())
    # A column is headed by its class's position, unless that could be taken for a name.
    if any(len(label) > 3 for label in labels) and not any(
        label[:1].isdecimal() for label in labels
    ):
        marks = [str(position) for position in range(len(labels))]
        titles = [f"{mark} {name}" for mark, name in zip(marks, titles, strict=True)]
    rows = [
        [title, *_percentages(entry), *counts]
        for title, entry, counts in zip(titles, classes, result["confusion"], strict=True)
    ]
    header = ["class", "prec.", "acc.", "F1", *(f"as {mark}" for mark in marks)]
    return table(header, rows, "<" + ">" * (len(header) - 1), gap=" ")


def _rest(count: int, what: str) -> list[str]:
    return [f"--json has {count:,} more {what}."] if count else []


def _percentages(entry: dict[str, Any]) -> list[str]:
    if not entry["support"]:  # it has no test images
        return ["–"] * 3
    return [f"{100 * entry[name]:.1f}" for name in ("precision", "recall", "f1")]


def of_comparison(result: dict[str, Any]) -> str:
    low, high = (100 * end for end in result["interval"])
    relation = "from" if result["verdict"] == "no different" else "than"
    changed = sorted(result["classes"], key=lambda entry: -abs(entry["change"]))[
        :_CLASSES_ON_SCREEN
    ]
    names = short_names([entry["label"] for entry in result["classes"]], 30)
    rows = [
        [
            names[entry["label"]],
            f"{entry['a']:.1%}",
            f"{entry['b']:.1%}",
            f"{100 * entry['change']:+.1f}",
        ]
        for entry in changed
    ]
    losses = [flip for flip in result["flipped"] if not flip["gained"]][:_FLIPS_ON_SCREEN]
    classes = [table(["class", "A", "B", "change"], rows, "<>>>")]
    classes += _rest(len(result["classes"]) - len(rows), "classes")
    lines = [
        *(
            "{}: {model} version {version} ({place}), {accuracy:.2%}".format(
                side.upper(), **result[side]
            )
            for side in "ab"
        ),
        f"B is {result['verdict']} {relation} A: {100 * result['difference']:+.2f} points, "
        f"95% interval {low:+.2f} to {high:+.2f}, McNemar p = {result['p_value']:.2g}",
        f"Of {counted(result['total'], 'image')}, B gained {result['gained']:,} "
        f"and lost {result['lost']:,}.",
        *(f"  lost image {flip['image']}: {flip['true']} became {flip['b']}" for flip in losses),
        *(f"  {line}" for line in _rest(result["lost"] - len(losses), "lost images")),
        *beside_comparison(result),
        "",
    ]
    return "\n".join([*map(printable, lines), *classes])


def beside_comparison(result: dict[str, Any]) -> list[str]:
    """On the classes that only one side knows, and on those that a rule guards."""
    lines = [
        f"Only {side} knows {quoted(entry['label'])}: "
        + (
            "recall {recall:.1%} of {support:,} images, precision {precision:.1%}.".format(**entry)
            if entry["support"]
            else "there are no images of it."
        )
        for side, key in (("A", "removed"), ("B", "added"))
        for entry in result[key][:_CLASSES_ON_SCREEN]
    ]
    lines += _rest(len(result["added"]) + len(result["removed"]) - len(lines), "such classes")
    if result["guarded"]:
        lines.append("The accuracies are of the likeliest classes. As the models decide:")
    for entry in result["guarded"]:
        a, b = (
            "{recall:.1%} with {false_alarms:.1%} false alarms".format(**entry[side])
            for side in "ab"
        )
        verdict = " That is worse by more than chance." * entry["worse"]
        lines.append(f"Of {quoted(entry['label'])}, A catches {a}, and B {b}.{verdict}")
    return lines


def write_predictions(path: Path, evaluation: Evaluation) -> None:
    columns = evaluation.columns()
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        shown = {label: cell(label) for label in evaluation.model.card.labels}
        writer.writerows(
            [cell(str(image)), shown[true], shown[predicted], f"{confidence:.6f}", *map(int, marks)]
            for image, true, predicted, confidence, *marks in zip(*columns.values(), strict=True)
        )
