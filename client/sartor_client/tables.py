"""Shows results as tables: in a notebook, and in pandas."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from sartor_core.errors import BadInput
from sartor_core.text import printable

if TYPE_CHECKING:
    import pandas

Columns = Mapping[str, Any]  # of sequences or arrays, all as long

ROWS_SHOWN = 20


def data_frame(columns: Columns, types: Mapping[str, str]) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError as error:
        raise BadInput("to_pandas needs pandas; run: pip install pandas") from error
    return pandas.DataFrame(columns).astype(
        {name: kind for name, kind in types.items() if name in columns}
    )


def html(caption: str, columns: Columns) -> str:
    def row(tag: str, values: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(_text(value))}</{tag}>' for value in values)}</tr>"

    body = "".join(row("td", values) for values in zip(*columns.values(), strict=True))
    head = f"<caption>{escape(caption)}</caption><thead>{row('th', list(columns))}</thead>"
    return f"<table>{head}<tbody>{body}</tbody></table>"


def _text(value: object) -> str:
    if value is None or value != value:  # or NaN
        return ""
    return f"{value:.3f}" if isinstance(value, float | np.floating) else printable(value)
