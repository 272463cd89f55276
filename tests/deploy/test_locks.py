"""The locks and the build context follow pyproject.toml."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.deploy.files import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = PYPROJECT["project"]


def pins(*locks: str) -> set[tuple[str, str]]:
    """Names and versions. Any line that is not a plain pin, such as an index's address, fails."""
    found = set()
    for lock in locks:
        for line in (ROOT / f"deploy/locks/{lock}.txt").read_text().splitlines():
            if not line.startswith("#"):
                name, version = line.partition(" ;")[0].split("==")
                found.add((name, version))
    return found


@pytest.mark.parametrize(
    ("locks", "requirements"),
    [
        (["build"], PYPROJECT["build-system"]["requires"]),
        (["serve"], PROJECT["dependencies"] + PROJECT["optional-dependencies"]["otel"]),
        (["train", "torch"], PROJECT["optional-dependencies"]["train"]),
    ],
    ids=["build", "serve", "train"],
)
def test_every_requirement_is_pinned(locks: list[str], requirements: list[str]) -> None:
    for wanted in map(Requirement, requirements):
        if wanted.name != "torchvision":  # see deploy/lock.sh
            versions = [version for name, version in pins(*locks) if name == wanted.name]
            assert versions, f"{wanted} is not locked; run `make lock`"
            assert all(it in wanted.specifier for it in versions), f"{wanted}: run `make lock`"


def test_training_and_serving_share_their_versions() -> None:
    assert pins("serve") < pins("train")


def test_the_build_context_holds_all_that_the_wheel_needs() -> None:
    packages = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {PROJECT["readme"], *(package.partition("/")[0] for package in packages)}
    assert {f"!{path}" for path in needed} <= set((ROOT / ".dockerignore").read_text().split())
