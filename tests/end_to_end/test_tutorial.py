"""The tutorial runs from an empty folder, in one shell, and prints what it says it will."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.harness import ROOT
from tests.sockets import free_port

TEXT = (ROOT / "docs/tutorial.md").read_text()
STEP = re.compile(r"^```(sh|python) run\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
NUMBER = re.compile(r"\d[\d,]*\.?\d*")
END = "end of a step"


def numbers(line):
    return [float(it.replace(",", "")) for it in NUMBER.findall(line)]


def matches(shown, printed, is_exact):
    """`…` stands for any text. Sums of floats differ between CPUs, so large runs may be off."""
    if not is_exact:
        if "…" not in shown[:1] and numbers(shown) != pytest.approx(
            numbers(printed)[: len(numbers(shown))], rel=0.02, abs=3 if "%" not in shown else 0
        ):
            return False
        shown, printed = (" ".join(NUMBER.sub("0", it).split()) for it in (shown, printed))
    return re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed)


def test_the_tutorial(installed, tmp_path):
    steps, port = STEP.findall(TEXT), free_port()
    script = "".join(
        (code if language == "sh" else f"python - <<'EOF'\n{code}EOF\n") + f"echo {END}\n"
        for language, code, _ in steps
    ).replace("127.0.0.1:50051", target := f"127.0.0.1:{port}")
    env = installed | {"SARTOR_SERVE_PORT": str(port), "SARTOR_SERVE_HTTP_PORT": "0"}
    env |= {f"SARTOR_{it}_TARGET": target for it in ("CLASSIFY", "EVALUATE", "HEALTH")}
    (tmp_path / "empty").mkdir()
    with (tmp_path / "output").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=tmp_path / "empty",
            env=env,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = shell.wait(500)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    output = (tmp_path / "output").read_text()
    assert status == 0, output
    for (_, code, shown), printed in zip(steps, output.split(END)[:-1], strict=True):
        for line in shown.splitlines():
            by_hand = "--data glyphs" in code
            assert any(matches(line, it, by_hand) for it in printed.splitlines()), (line, printed)
