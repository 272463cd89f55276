import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import click

from sartor_client.commands import options
from sartor_client.results import Listing, ModelRef, RolloutStatus
from sartor_client.statistics import Statistics
from sartor_core.console.tables import table
from sartor_core.console.terminal import json_flag, print_result, say
from sartor_core.imaging.preprocessing import described
from sartor_core.model.card import Card
from sartor_core.text import printable


class _Version(NamedTuple):
    ref: ModelRef
    card: Card
    status: RolloutStatus
    statistics: Statistics


@click.command()
@options.connection
@json_flag
def models(connect: options.Connect, as_json: bool) -> None:
    """List a server's models, and how each version is doing.

    It also lists the files that the server refused, with the reasons.
    """
    with connect(None) as client:
        listing, counted = client.models(), client.statistics()
    versions = [
        _Version(*model, listing.statuses[model.ref], counted.get(model.ref[:2], Statistics()))
        for model in listing.models
    ]
    for warning in counted.warnings:
        say(warning)
    result = {
        "default_model": listing.default,
        "models": [
            ref._asdict() | status._asdict() | asdict(statistics) | {"card": card.to_dict()}
            for ref, card, status, statistics in versions
        ],
        "refused": [refusal._asdict() for refusal in listing.refused],
        "unreadable": [entry._asdict() for entry in listing.unreadable],
        "warnings": counted.warnings,
    }
    print_result(result, "\n".join(_lines(listing, versions)), as_json)


def _lines(listing: Listing, versions: list[_Version]) -> Iterator[str]:
    yield _table([_description(version, listing.default) for version in versions], "<><><<>><<")
    if used := [_record(version) for version in versions if version.statistics != Statistics()]:
        yield f"\nSince the server started:\n{_table(used, '<>>>>>>>><<')}"
    for name, version, reason in listing.refused:
        yield printable(f"Refused {name} version {version}: {reason}")
    for name, version, reason in listing.unreadable:
        yield printable(f"Cannot describe {name} version {version}: {reason}")


def _table(rows: list[dict[str, object]], align: str) -> str:
    return (
        table(list(rows[0]), [list(row.values()) for row in rows], align) if rows else "No model."
    )


def _description(served: _Version, default_name: str) -> dict[str, object]:
    (name, version, digest), card, (role, traffic), _ = served
    accuracy = card.metrics.get("test_accuracy")
    return {
        "name": name,
        "version": version,
        "role": role,
        "traffic": f"{traffic:g}%" if traffic else "",
        "kind": card.model,
        "size": described(card.shape),
        "classes": len(card.labels),
        "accuracy": "unverified" if accuracy is None else f"{accuracy:.2%}",
        "digest": digest[:12],
        "": "default" if (name, role) == (default_name, "live") else "",
    }


def _record(version: _Version) -> dict[str, object]:
    seen, accuracy, agreement = version.statistics, "", ""
    if seen.live_accuracy_interval:
        low, high = seen.live_accuracy_interval
        accuracy = f"{seen.live_accuracy:.1%} ({low:.1%}–{high:.1%}) of {seen.feedback:,}"
    if seen.shadow_images:
        agreement = f"{seen.shadow_agreement:.1%} of {seen.shadow_images:,}"
    return {
        "name": version.ref.name,
        "version": version.ref.version,
        "requests": f"{seen.requests:,}",
        "errors": f"{seen.errors:,} ({seen.errors / seen.requests:.1%})" if seen.errors else 0,
        "images": f"{seen.images:,}",
        "bad files": f"{seen.failed_images:,}",
        "p50 ms": "" if seen.p50_seconds is None else f"{1000 * seen.p50_seconds:,.2f}",
        "p99 ms": "" if seen.p99_seconds is None else f"{1000 * seen.p99_seconds:,.2f}",
        "drift": "" if seen.drift is None else f"{seen.drift:.1f}",
        "shadow agrees": agreement,
        "live accuracy": accuracy,
    }


@click.command()
@options.connection
def health(connect: options.Connect) -> None:
    """Check whether a server is ready.

    It exits with 0 if so, 1 if not, and 3 if the server cannot be reached.
    """
    with connect(None) as client:
        healthy = client.is_healthy()
    click.echo("SERVING" if healthy else "NOT_SERVING")
    sys.exit(not healthy)
