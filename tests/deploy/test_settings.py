"""The settings that keep containers confined and let them stop without losing work."""

from importlib.metadata import version

import pytest

from sartor_server.commands import serve
from tests.deploy.files import CONTAINERS, KUSTOMIZATION, OBJECTS, PODS, ROOT, SERVICES

[GRACE] = [parameter.default for parameter in serve.params if parameter.name == "grace"]


@pytest.mark.parametrize("name", SERVICES)
def test_a_compose_service_is_confined(name: str) -> None:
    service = SERVICES[name]
    assert service["read_only"]
    assert service["cap_drop"] == ["ALL"]
    assert "no-new-privileges:true" in service["security_opt"]
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))


def test_compose_waits_out_the_servers_grace() -> None:
    assert int(SERVICES["server"]["stop_grace_period"].removesuffix("s")) > GRACE


def test_the_base_lists_every_manifest() -> None:
    files = {path.name for path in (ROOT / "deploy/kubernetes").iterdir()}
    assert files == {*KUSTOMIZATION["resources"], "kustomization.yaml"}


@pytest.mark.parametrize("name", PODS)
def test_a_pod_is_confined(name: str) -> None:
    pod = PODS[name]["spec"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert pod["automountServiceAccountToken"] is pod["enableServiceLinks"] is False


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_is_confined_and_of_this_release(name: str) -> None:
    container = CONTAINERS[name]
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    assert "memory" in container["resources"]["limits"]
    assert container["image"].endswith(f":{version('sartor')}")


@pytest.mark.parametrize("name", ["server", "evaluate"])
def test_the_token_comes_from_a_secret(name: str) -> None:
    [variable] = CONTAINERS[name]["env"]
    assert variable["name"] == "SARTOR_TOKEN"
    assert variable["valueFrom"] == {"secretKeyRef": {"name": "sartor-token", "key": "token"}}


def test_a_rolling_update_leaves_time_to_drain() -> None:
    deployment = OBJECTS["Deployment/sartor"]["spec"]
    pause = CONTAINERS["server"]["lifecycle"]["preStop"]["sleep"]["seconds"]
    arguments = CONTAINERS["server"]["args"]
    notice = float(arguments[arguments.index("--notice") + 1])
    assert deployment["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert deployment["template"]["spec"]["terminationGracePeriodSeconds"] > pause + notice + GRACE


@pytest.mark.parametrize(
    "name", ["Service/sartor", "Service/sartor-headless", "PodDisruptionBudget/sartor"]
)
def test_a_selector_takes_the_servers_and_no_job(name: str) -> None:
    selector = OBJECTS[name]["spec"]["selector"]
    wanted = selector.get("matchLabels", selector).items()
    chosen = [name for name, pod in PODS.items() if wanted <= pod["metadata"]["labels"].items()]
    assert chosen == ["Deployment/sartor"]
