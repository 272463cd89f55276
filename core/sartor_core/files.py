"""Reading and writing whole files safely."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sartor_core.errors import BadInput, TooLarge
from sartor_core.limits import MIB

_DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_IMAGE_SUFFIXES = ".png .jpg .jpeg .jfif .heic .heif .webp .bmp .gif .tif .tiff .avif".split()  # noqa: SIM905
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}


def read_at_most(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # zero for a pipe
            content = file.read(size or limit + 1) if size <= limit else b""
    except OSError as error:
        raise BadInput(f"cannot read the file: {error.strerror}") from error
    except ValueError as error:
        raise BadInput(f"not a possible file name: {error}") from error
    if max(size, len(content)) > limit:
        raise TooLarge(f"the file is larger than the limit of {limit // MIB} MiB")
    return content


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a hidden path to write, which takes the place of `path` only if all goes well."""
    path = path.resolve() if path.is_symlink() and not is_stream(path) else path  # the link stays
    draft = path.with_name(f".{secrets.token_hex(6)}{path.suffix}")
    try:
        if is_stream(path):
            yield path
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    finally:
        if draft.exists():
            draft.unlink()


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return Path(os.environ.get("SARTOR_CACHE") or caches / "sartor")


def is_named_as_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def is_stream(path: Path) -> bool:
    """Whether writing to it replaces nothing, as with a pipe or /dev/stdout."""
    try:
        return path.parent in _DEVICE_FOLDERS or path.is_fifo() or path.is_char_device()
    except OSError:
        return False


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files and what file managers leave behind."""
    names = sorted(entry.name for entry in folder.iterdir())
    return [folder / name for name in names if name[0] != "." and name.lower() not in _SYSTEM_FILES]


def files_under(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The visible files at any depth. Links are followed unless they lead back up."""
    if (real := folder.resolve()) in ancestors:
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from files_under(entry, (*ancestors, real))
        elif entry.is_file() or not entry.exists():  # a broken link is reported, a pipe skipped
            yield entry
