"""Every command, flag and variable that the deployment files use is one that Sartor has."""

import json
import re
import shlex

import click
import pytest

from sartor_cli.main import sartor
from tests.deploy.files import CONTAINERS, ROOT, SERVICES

DOCKERFILE = (ROOT / "Dockerfile").read_text()
NOT_FLAGS = {"SARTOR_TOKEN", "SARTOR_CACHE", "SARTOR_TAG"}  # the last is for Compose alone


def command(name: str) -> click.Command:
    found = sartor.get_command(click.Context(sartor), name)
    assert found, f"there is no `sartor {name}`"
    return found


def arguments(words: list[str]) -> list[str]:
    """What follows `sartor`, which is the images' entry point, or a word in a shell's script."""
    if words[0] == "sh":
        return shlex.split(re.findall(r"\bsartor ([^;]+)", words[-1])[0])
    return words[1:] if words[0] == "sartor" else words


COMMAND_LINES = [
    *(json.loads(line) for line in re.findall(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)),
    *(it.get("entrypoint") or it["command"] for it in SERVICES.values() if "pull_policy" in it),
    *(it.get("command") or it["args"] for name, it in CONTAINERS.items() if name != "check-claim"),
]


@pytest.mark.parametrize("words", [arguments(it) for it in COMMAND_LINES], ids=" ".join)
def test_a_command_line_parses(words: list[str]) -> None:
    existing = {"/models": ".", "/tmp/fashion-mnist.onnx": __file__}
    name, *rest = (existing.get(word, word) for word in words)
    command(name).make_context(name, rest)


@pytest.mark.parametrize(
    "path", ["Dockerfile", "docker-compose.yml", "deploy/probe.py", "docs/deployment.md"]
)
def test_a_variable_stands_for_a_flag(path: str) -> None:
    for variable in set(re.findall(r"SARTOR_[A-Z_]+", (ROOT / path).read_text())) - NOT_FLAGS:
        _, name, flag = variable.lower().split("_", 2)
        assert flag in [parameter.name for parameter in command(name).params], variable


def test_the_ports_are_the_servers_defaults() -> None:
    defaults = {it.name: it.default for it in command("serve").params}
    ports = [defaults["port"], defaults["http_port"]]
    assert "EXPOSE {} {}\n".format(*ports) in DOCKERFILE
    assert [int(it.rpartition(":")[2]) for it in SERVICES["server"]["ports"]] == ports
    assert [it["containerPort"] for it in CONTAINERS["server"]["ports"]] == ports
    assert CONTAINERS["server"]["readinessProbe"]["grpc"]["port"] == defaults["port"]
