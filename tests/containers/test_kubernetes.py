"""The manifests, before a real API server. `test_pods.py` runs them on a node."""

import json
import secrets
import socket
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from tests.containers.processes import Failed, daemon, run, wait_for
from tests.containers.tools import Tools

pytestmark = pytest.mark.containers

Kubectl = Callable[..., str]
WORKLOADS = ["deployment/sartor", "job/sartor-train", "job/sartor-evaluate"]


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [it.getsockname()[1] for it in sockets]
    for it in sockets:
        it.close()
    return ports


@pytest.fixture(scope="module")
def kubectl(tools: Tools, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kubectl]:
    """For a new cluster, to which the base has been applied."""
    etcd, apiserver, client = map(tools.find, ["etcd", "kube-apiserver", "kubectl"])
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    port, store_port, peer_port = free_ports(3)
    store, key = f"http://127.0.0.1:{store_port}", folder / "accounts.key"
    run("openssl", "genrsa", "-out", key, 2048)
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch()  # so that the user's own clusters are out of reach

    def kubectl(*words: str, stdin: str = "") -> str:
        return run(
            *(client, f"--kubeconfig={folder}/kubeconfig", f"--cache-dir={folder}/cache"),
            *(f"--server=https://127.0.0.1:{port}", f"--token={token}"),
            *(f"--certificate-authority={folder}/apiserver.crt", "--namespace=sartor"),
            *("--warnings-as-errors", *words),
            stdin=stdin,
        )

    with (
        daemon(
            *(
                etcd,
                f"--data-dir={folder}/etcd",
                f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
            ),
            *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            log=folder / "etcd.log",
        ),
        daemon(
            *(apiserver, f"--etcd-servers={store}", f"--cert-dir={folder}"),
            *("--bind-address=127.0.0.1", f"--secure-port={port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--service-account-issuer=https://localhost",
            log=folder / "apiserver.log",
        ),
    ):
        wait_for(lambda: kubectl("get", "--raw=/readyz"))
        kubectl("apply", "--validate=strict", "--kustomize=deploy/kubernetes")
        kubectl("create", "serviceaccount", "default")  # a controller's job in a whole cluster
        yield kubectl


def pod_of(kubectl: Kubectl, workload: str) -> dict[str, Any]:
    template = json.loads(kubectl("get", workload, "--output=json"))["spec"]["template"]
    template["metadata"]["name"] = workload.replace("/", "-")
    return {"apiVersion": "v1", "kind": "Pod"} | template


def test_every_object_is_accepted(kubectl: Kubectl) -> None:
    names = kubectl("get", "--kustomize=deploy/kubernetes", "--output=name").split()
    print(f"\nAccepted: {', '.join(names)}")
    assert len(names) == 9


@pytest.mark.parametrize("workload", WORKLOADS)
def test_its_pods_are_admitted_as_restricted(kubectl: Kubectl, workload: str) -> None:
    """Pod Security is enforced on pods, not on the objects that make them."""
    pod = json.dumps(pod_of(kubectl, workload))
    assert "created" in kubectl("create", "--dry-run=server", "--filename=-", stdin=pod)


def test_a_pod_that_is_less_confined_is_refused(kubectl: Kubectl) -> None:
    pod = pod_of(kubectl, "deployment/sartor")
    del pod["spec"]["securityContext"]["seccompProfile"]
    with pytest.raises(Failed, match='violates PodSecurity "restricted'):
        kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))
