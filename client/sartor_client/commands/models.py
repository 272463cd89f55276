import sys
from dataclasses import asdict
from typing import NamedTuple

import click

from sartor_client.commands import options
from sartor_client.results import ModelRef, Standing
from sartor_client.statistics import Statistics
from sartor_core.card import Card
from sartor_core.form import described
from sartor_core.terminal import json_flag, print_json, say, table
from sartor_core.text import printable


class _Version(NamedTuple):
    ref: ModelRef
    card: Card
    standing: Standing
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
        _Version(*model, listing.standings[model.ref], counted.get(model.ref[:2], Statistics()))
        for model in listing.models
    ]
    for warning in counted.warnings:
        say(warning)
    if as_json:
        print_json(
            {
                "default_model": listing.default,
                "models": [
                    ref._asdict() | standing._asdict() | asdict(statistics) | {"card": asdict(card)}
                    for ref, card, standing, statistics in versions
                ],
                "refused": [refusal._asdict() for refusal in listing.refused],
                "unreadable": [entry._asdict() for entry in listing.unreadable],
            }
        )
        return
    click.echo(_table([_description(it, listing.default) for it in versions], "<><><<>><<"))
    if used := [_record(it) for it in versions if it.statistics != Statistics()]:
        click.echo(f"\nSince the server started:\n{_table(used, '<>>>>>>>><<')}")
    for name, version, reason in listing.refused:
        click.echo(printable(f"Refused {name} version {version}: {reason}"))
    for name, version, reason in listing.unreadable:
        click.echo(printable(f"Cannot describe {name} version {version}: {reason}"))


def _table(rows: list[dict[str, object]], align: str) -> str:
    return table(list(rows[0]), [list(it.values()) for it in rows], align) if rows else "No model."


def _description(it: _Version, default_name: str) -> dict[str, object]:
    (name, version, digest), card, (role, traffic), _ = it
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
    it, accuracy, agreement = version.statistics, "", ""
    if it.live_accuracy_interval:
        low, high = it.live_accuracy_interval
        accuracy = f"{it.live_accuracy:.1%} ({low:.1%}–{high:.1%}) of {it.feedback:,}"
    if it.shadow_images:
        agreement = f"{it.shadow_agreement:.1%} of {it.shadow_images:,}"
    return {
        "name": version.ref.name,
        "version": version.ref.version,
        "requests": f"{it.requests:,}",
        "errors": f"{it.errors:,} ({it.errors / it.requests:.1%})" if it.errors else 0,
        "images": f"{it.images:,}",
        "bad files": f"{it.failed_images:,}",
        "p50 ms": "" if it.p50_seconds is None else f"{1000 * it.p50_seconds:,.2f}",
        "p99 ms": "" if it.p99_seconds is None else f"{1000 * it.p99_seconds:,.2f}",
        "drift": "" if it.drift is None else f"{it.drift:.1f}",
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
