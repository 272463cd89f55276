"""An audit's findings: as JSON, as a terminal summary and as a page of pictures."""

from pathlib import Path
from typing import Any

from sartor_core.console import pages
from sartor_core.console.tables import short_names, table
from sartor_core.text import listed, printable
from sartor_training.auditing import Findings

_ON_SCREEN = 20  # rows of each kind
_MOST_PICTURES = 300  # of each kind


def as_json(found: Findings) -> dict[str, Any]:
    return {
        "total": len(found.names),
        "suspects": [
            _image(found, at) | {"suggested": found.classes[suggested], "confidence": confidence}
            for at, suggested, confidence in found.suspects
        ],
        "unjudged": [_image(found, at) for at in found.unjudged],
        "duplicates": [[_image(found, at) for at in group] for group in found.duplicates],
        "unreadable": [{"path": path, "error": error} for path, error in found.unreadable.items()],
        "notes": found.notes,
    }


def _image(found: Findings, at: int) -> dict[str, Any]:
    return {
        "path": found.names[at],
        "label": found.classes[found.labels[at]],
        "split": found.splits[at],
    }


def text(result: dict[str, Any]) -> str:
    suspects, duplicates, unreadable = (
        result[key] for key in ("suspects", "duplicates", "unreadable")
    )
    judged = result["total"] - len(result["unjudged"])
    lines = [f"Labels that look wrong: {len(suspects):,} of {judged:,}{_cut(suspects)}"]
    names = short_names(
        [suspect[key] for suspect in suspects for key in ("label", "suggested")], 24
    )
    rows = [
        [
            names[suspect["label"]],
            names[suspect["suggested"]],
            f"{suspect['confidence']:.0%}",
            suspect["path"],
        ]
        for suspect in suspects[:_ON_SCREEN]
    ]
    if rows:
        lines += [table(["label", "suggested", "confidence", "image"], rows, "<<><"), ""]
    lines += _on_unjudged(result)
    across = sum(len({entry["split"] for entry in group}) > 1 for group in duplicates)
    lines.append(
        f"Groups of duplicates: {len(duplicates):,}, of which {across:,} span two parts "
        f"of the data set{_cut(duplicates)}"
    )
    lines += [
        printable("  " + " = ".join(entry["path"] for entry in group))
        for group in duplicates[:_ON_SCREEN]
    ]
    lines.append(f"Unreadable files: {len(unreadable):,}{_cut(unreadable)}")
    lines += [printable("  {path}: {error}".format(**file)) for file in unreadable[:_ON_SCREEN]]
    return "\n".join(lines)


def _on_unjudged(result: dict[str, Any]) -> list[str]:
    if not (unjudged := result["unjudged"]):
        return []
    classes = listed(sorted({image["label"] for image in unjudged}), 300)
    return [
        f"Labels that could not be judged: {len(unjudged):,}. These classes have only one image, "
        f"or one group, so there is nothing to compare it with: {classes}. --json lists the images."
    ]


def _cut(entries: list[Any]) -> str:
    return (
        f". The first {_ON_SCREEN} follow, and --json has all." if len(entries) > _ON_SCREEN else ""
    )


def write_report(path: Path, data: str, found: Findings, result: dict[str, Any]) -> None:
    def picture(at: int) -> dict[str, str]:
        return {"picture": pages.data_url(found.preprocessing.as_shown(found.images[at]))}

    suspects = zip(found.suspects[:_MOST_PICTURES], result["suspects"], strict=False)
    groups = zip(found.duplicates[: _MOST_PICTURES // 2], result["duplicates"], strict=False)
    pages.write(
        path,
        "sartor_training.commands/audit_report.html",
        data=data,
        result=result,
        notes=_on_unjudged(result),
        suspects=[entry | picture(suspect.image) for suspect, entry in suspects],
        duplicates=[
            [entry | picture(at) for at, entry in zip(group[:_ON_SCREEN], entries, strict=False)]
            for group, entries in groups
        ],
    )
