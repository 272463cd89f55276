"""Reading and writing whole files safely."""

import io
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sartor_core.errors import BadInput, TooLarge
from sartor_core.limits import MIB

_DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
_IMAGE_SUFFIXES = ".png .jpg .jpeg .jfif .heic .heif .webp .bmp .gif .tif .tiff .avif".split()  # noqa: SIM905
_IMAGE_START = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8|BM....\0|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(hei|avi|mif)",
    re.DOTALL,
)
_NUMBERED = re.compile(r"(\d{1,5})[\s:,]+(.+)")
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}


def read_at_most(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb", io.DEFAULT_BUFFER_SIZE) as file:  # a size saves two system calls
            size = os.fstat(file.fileno()).st_size  # zero for a pipe
            content = file.read(size or limit + 1) if size <= limit else b""
    except OSError as error:
        raise BadInput(f"cannot read the file: {error.strerror}") from error
    except ValueError as error:
        raise BadInput(f"not a possible file name: {error}") from error
    if max(size, len(content)) > limit:
        raise TooLarge(f"the file is larger than the limit of {limit // MIB} MiB")
    return content


def read_names(text: str) -> tuple[list[str], list[Path]]:
    """Names separated by commas, or a file of them. Also gives any file that it read."""
    if not os.path.isfile(text):  # noqa: PTH113 - unlike Path's, it takes text of any length
        return [name.strip() for name in text.split(",")], []
    try:
        lines = Path(text).read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise BadInput(f"{text} is not UTF-8 text") from error
    names = [line.strip() for line in lines if line.strip()]
    if len(names) == 1:
        names = [name.strip() for name in names[0].split(",")]
    return _without_numbers(names), [Path(text)]


def _without_numbers(lines: list[str]) -> list[str]:
    """Teachable Machine writes "0 cat" and "1 dog". In "0 cm" and "1 cm" the number is the name."""
    matches = filter(None, map(_NUMBERED.fullmatch, lines))
    names = {int(match[1]): match[2] for match in matches}
    if set(names) == set(range(len(lines))) and len(set(names.values())) > 0.9 * len(lines):
        return [names[number] for number in range(len(lines))]
    return lines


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


def is_draft(path: Path) -> bool:
    """Whether `replacing` made it. A process that is killed leaves such a file behind."""
    return bool(re.fullmatch(r"\.[0-9a-f]{12}", path.stem))


def write(path: Path, content: bytes, private: bool = False) -> None:
    with replacing(path) as draft:
        if private:
            draft.touch(0o600)
        draft.write_bytes(content)


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return Path(os.environ.get("SARTOR_CACHE") or caches / "sartor")


def is_named_as_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def may_be_image(path: Path) -> bool:
    """Whether it is named as an image or, as many downloads are, starts like one."""
    if is_named_as_image(path):
        return True
    with suppress(OSError), path.open("rb") as file:
        return bool(_IMAGE_START.match(file.read(12)))
    return False


def is_stream(path: Path) -> bool:
    """Whether writing to it replaces nothing, as with a pipe or /dev/stdout."""
    try:
        return path.parent in _DEVICE_FOLDERS or path.is_fifo() or path.is_char_device()
    except OSError:
        return False


def visible(folder: Path, wanted: Callable[[os.DirEntry[str]], object] = bool) -> list[Path]:
    """A folder's entries in order, without hidden files and what file managers leave behind."""
    names = sorted(entry.name for entry in _visible_entries(folder) if wanted(entry))
    return [folder / name for name in names]


def subfolders(folder: Path) -> list[Path]:
    return visible(folder, lambda entry: entry.is_dir())


def files_under(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The visible files at any depth. Links are followed unless they lead back up."""
    if (real := folder.resolve()) in ancestors:
        return
    names, unusual = [], set()
    for entry in _visible_entries(folder):
        names.append(entry.name)
        if not entry.is_file(follow_symlinks=False):
            unusual.add(entry.name)
    names.sort()
    for name in names:
        path = folder / name
        if name not in unusual:
            yield path
        elif path.is_dir():
            yield from files_under(path, (*ancestors, real))
        elif path.is_file() or not path.exists():  # a broken link is reported, a pipe skipped
            yield path


def lock(descriptor: int, wait: bool = True) -> None:
    """Keep out other processes that lock this file, until the descriptor is closed. Without `wait`,
    finding one there raises BlockingIOError. On Windows it does nothing."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":  # which cannot open a folder
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        lock(descriptor)
        yield
    finally:
        os.close(descriptor)


def _visible_entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (
            entry
            for entry in entries
            if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_FILES
        )
