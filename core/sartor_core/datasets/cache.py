"""Remembers costly results between runs, by the content that they came from."""

import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from sartor_core.cpus import in_parallel
from sartor_core.files import cache_folder
from sartor_core.progress import track

_SAVED_AT_ONCE = 64


def cached_map(
    name: str,
    keys: Sequence[bytes],
    compute: Callable[[int], bytes],
    title: str,
    parallel: bool = True,
) -> list[bytes]:
    """The result for each key. Those not yet known are computed, by position, on every CPU.

    An empty result is not kept. Where the cache cannot be used, everything is computed.
    """
    path = cache_folder() / f"{name}.sqlite"
    results = dict(_load(path, keys))
    missing = list({key: at for at, key in enumerate(keys) if key not in results}.values())
    unsaved: list[tuple[bytes, bytes]] = []
    try:
        with track(title, len(missing)) as show:
            for done, (at, result) in enumerate(
                zip(missing, (in_parallel if parallel else map)(compute, missing), strict=True), 1
            ):
                results[keys[at]] = result
                if result:
                    unsaved.append((keys[at], result))
                if len(unsaved) == _SAVED_AT_ONCE:
                    _save(path, unsaved)
                show(done)
    finally:  # an interrupted run keeps what it has done
        _save(path, unsaved)
    return [results[key] for key in keys]


def _load(path: Path, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """A damaged entry is passed over, and a damaged file is deleted."""
    try:
        with closing(sqlite3.connect(path)) as database:
            for key in keys:
                for [kept] in database.execute("SELECT result FROM checked WHERE key = ?", [key]):
                    if isinstance(kept, bytes) and kept == _with_checksum(key, kept[:-4]):
                        yield key, kept[:-4]
    except sqlite3.OperationalError:
        pass  # it is new, locked or out of reach
    except sqlite3.Error:
        with suppress(OSError):
            path.unlink()


def _with_checksum(key: bytes, result: bytes) -> bytes:
    return result + zlib.crc32(key + result).to_bytes(4)


def _save(path: Path, entries: list[tuple[bytes, bytes]]) -> None:
    rows = [(key, _with_checksum(key, result)) for key, result in entries]
    with suppress(sqlite3.Error, OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS checked (key BLOB PRIMARY KEY, result BLOB)"
            )
            database.executemany("INSERT OR REPLACE INTO checked VALUES (?, ?)", rows)
    entries.clear()
