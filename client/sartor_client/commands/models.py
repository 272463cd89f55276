import sys
from dataclasses import asdict

import click

from sartor_client.commands import options
from sartor_client.results import Listing, ModelInfo
from sartor_core.form import described
from sartor_core.terminal import json_flag, print_json, table
from sartor_core.text import printable


@click.command()
@options.connection
@json_flag
def models(connect: options.Connect, as_json: bool) -> None:
    """List a server's models, and the files that it refused."""
    with connect(None) as client:
        listing = client.models()
    if as_json:
        print_json(
            {
                "default_model": listing.default,
                "models": [ref._asdict() | {"card": asdict(card)} for ref, card in listing.models],
                "refused": [refusal._asdict() for refusal in listing.refused],
                "unreadable": [entry._asdict() for entry in listing.unreadable],
            }
        )
        return
    header = ["name", "version", "kind", "size", "classes", "accuracy", "digest", ""]
    click.echo(table(header, [_row(model, listing) for model in listing.models], "<><<>><<"))
    for name, version, reason in listing.refused:
        click.echo(printable(f"Refused {name} version {version}: {reason}"))
    for name, version, reason in listing.unreadable:
        click.echo(printable(f"Cannot describe {name} version {version}: {reason}"))


def _row(model: ModelInfo, listing: Listing) -> list[object]:
    (name, version, digest), card = model
    served = [it.ref for it in listing.models] + listing.unreadable
    versions = [it.version for it in served if it.name == name]
    accuracy = card.metrics.get("test_accuracy")
    return [
        name,
        version,
        card.model,
        described(card.shape),
        len(card.labels),
        "unverified" if accuracy is None else f"{accuracy:.2%}",
        digest[:12],
        "default" if name == listing.default and version == max(versions) else "",
    ]


@click.command()
@options.connection
def health(connect: options.Connect) -> None:
    """Exit with 0 if the server is serving, 1 if it is not, and 3 if it is unreachable."""
    with connect(None) as client:
        healthy = client.is_healthy()
    click.echo("SERVING" if healthy else "NOT_SERVING")
    sys.exit(not healthy)
