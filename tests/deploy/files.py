"""The deployment files, parsed."""

from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parents[2]


def load(path: str) -> Any:
    return yaml.safe_load((ROOT / path).read_text())


SERVICES = load("docker-compose.yml")["services"]
KUSTOMIZATION = load("deploy/kubernetes/kustomization.yaml")
OBJECTS = {
    f"{it['kind']}/{it['metadata']['name']}": it
    for name in KUSTOMIZATION["resources"]
    for it in yaml.safe_load_all((ROOT / "deploy/kubernetes" / name).read_text())
}
PODS = {
    name: it["spec"]["template"] for name, it in OBJECTS.items() if "template" in it.get("spec", {})
}
CONTAINERS = {
    container["name"]: container
    for pod in PODS.values()
    for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
}
