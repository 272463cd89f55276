"""Running other programs, and waiting for what they do."""

import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).parents[2]

T = TypeVar("T")


def run(
    *command: object,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float = 300,
) -> str:
    """The program's standard output. A failure raises with all that it printed."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, input=stdin, capture_output=True, text=True, env=env, cwd=ROOT, timeout=timeout
    )
    if result.returncode:
        raise Failed(f"{' '.join(words)}\n{result.stdout[-4000:]}{result.stderr[-4000:]}")
    return result.stdout.strip()


class Failed(Exception):
    pass


def succeeds(*command: object) -> bool:
    try:
        run(*command)
    except (Failed, FileNotFoundError):
        return False
    return True


@contextmanager
def daemon(*command: object, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as file:
        process = subprocess.Popen([str(word) for word in command], stdout=file, stderr=file)
    try:
        yield process
    except TimeoutError as error:
        error.add_note(f"{log.name} ends:\n{log.read_text()[-2000:]}")
        raise
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def wait_for(condition: Callable[[], T], seconds: float = 60) -> T:
    """The condition's first true value. A program that fails counts as "not yet"."""
    deadline, failure = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except Failed as error:
            failure = error
        time.sleep(0.1)
    raise TimeoutError(f"the condition did not hold within {seconds} s") from failure
