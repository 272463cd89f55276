"""Writes self-contained HTML pages, in which users' text stays text."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from sartor_core import files
from sartor_core.arrays import Pixels
from sartor_core.datasets.examples import SKIPPED
from sartor_core.imaging.formats import as_file
from sartor_core.imaging.preprocessing import is_large
from sartor_core.text import counted, printable


def write(path: Path, template: str, **values: Any) -> None:
    """`template` is PACKAGE/FILE. It extends `base.html`, which is in this package."""
    package, name = template.split("/")
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(place, ".") for place in (package, __package__)]
        ),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.filters["percent"] = lambda share, digits=1: f"{share:.{digits}%}"
    templates.filters |= {"number": "{:,}".format, "counted": counted}
    templates.tests["skipped"] = lambda note: note.startswith(SKIPPED)
    page = templates.get_template(name).render(**values)
    files.write(path, page.encode())


def data_url(image: Pixels) -> str:
    kind = "jpeg" if is_large(image.shape) else "png"
    return f"data:image/{kind};base64,{base64.b64encode(as_file(image, kind)).decode()}"
