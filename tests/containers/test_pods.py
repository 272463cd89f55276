"""The manifests as real pods on one node. The tests tell one story, and run in order."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from tests.containers.cluster import cluster
from tests.containers.processes import ROOT, wait_for
from tests.containers.stack import TAG

pytestmark = [pytest.mark.containers, pytest.mark.cluster, pytest.mark.timeout(3600)]

SERVERS = "--selector=app.kubernetes.io/component=server"


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("node")


@pytest.fixture(scope="module")
def kubectl(state, engine, tools, data_folder):
    """Folders stand in for shared storage, and for the download of the data."""
    (state / "models").mkdir()
    shutil.copytree(data_folder, state / "data/fashion-mnist")
    size = {"accessModes": ["ReadWriteMany"]}
    storage = [
        {"kind": "PersistentVolume", "metadata": {"name": name}}
        | {
            "spec": size
            | {
                "capacity": {"storage": "1Gi"},
                "hostPath": {"path": str(state / name)},
                "claimRef": {"namespace": "sartor", "name": f"sartor-{name}"},
            }
        }
        for name in ("models", "data")
    ]
    storage.append(
        {
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "sartor-data"},
            "spec": size | {"resources": {"requests": {"storage": "1Gi"}}},
        }
    )
    with cluster(state, engine, tools) as kubectl:
        for it in manifests(kubectl) + [{"apiVersion": "v1"} | it for it in storage]:
            kubectl("apply", "--filename=-", stdin=json.dumps(it))
        kubectl("create", "secret", "generic", "sartor-token", "--from-literal=token=for-this-test")
        yield kubectl


def manifests(kubectl):
    text = kubectl("kustomize", ROOT / "deploy/kubernetes").replace(":0.3.0", f":{TAG}")
    objects = list(yaml.safe_load_all(text))
    for job in (it for it in objects if it["kind"] == "Job"):
        [cache] = [it for it in job["spec"]["template"]["spec"]["volumes"] if it["name"] == "cache"]
        del cache["emptyDir"]
        cache["persistentVolumeClaim"] = {"claimName": "sartor-data"}
    return objects


def manifest(kubectl, name):
    return next(it for it in manifests(kubectl) if it["metadata"]["name"] == name)


def outcome(kubectl, job):
    path = "{.status.conditions[?(@.status=='True')].type}"

    def ending():
        return {"Complete", "Failed"} & set(
            kubectl("get", f"job/{job}", f"--output=jsonpath={path}").split()
        )

    return wait_for(ending, 600).pop()


def train(kubectl, *flags):
    job = manifest(kubectl, "sartor-train")
    job["spec"]["template"]["spec"]["initContainers"][1]["args"] += flags
    kubectl("delete", "job/sartor-train", "--cascade=foreground")
    kubectl("apply", "--filename=-", stdin=json.dumps(job))
    return outcome(kubectl, "sartor-train")


def servers(kubectl):
    return set(kubectl("get", "pods", SERVERS, "--output=name").split())


def await_replacement(kubectl, old):
    wait_for(lambda: not old & servers(kubectl), 300)
    kubectl("rollout", "status", "deployment/sartor", "--timeout=120s")


@pytest.fixture(scope="module")
def counts(kubectl):
    """Starts the callers. Gives their counts, once each has had another answer."""
    pod = manifest(kubectl, "sartor-evaluate")["spec"]["template"]["spec"]
    pod["containers"][0] |= {
        "command": ["python", "-c"],
        "args": [Path(__file__).with_name("callers.py").read_text()],
    }
    kubectl(
        "apply",
        "--filename=-",
        stdin=json.dumps(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "callers"}, "spec": pod}
        ),
    )

    def recent():
        lines = wait_for(lambda: kubectl("logs", "callers", "--container=evaluate", "--tail=1"))
        return json.loads(lines)

    def counts():
        before = recent()

        def after_every_caller():
            now = recent()
            callers = {key.split(", ")[0] for key in now if now[key] > before.get(key, 0)}
            return len(callers) == 7 and now

        now = wait_for(after_every_caller)
        print(f"\n{json.dumps(now, indent=1, sort_keys=True)}")
        return now

    counts()
    return counts


def outcomes(counts):
    return {key.split(", ", 1)[1] for key in counts()}


def test_a_claim_that_cannot_be_written_fails_before_any_training(kubectl, state):
    assert outcome(kubectl, "sartor-train") == "Failed"
    assert "writable by user 10001" in kubectl(
        "logs", "job/sartor-train", "--container=check-claim"
    )
    os.chown(state / "models", 10001, 10001)


def test_two_cores_have_room_to_train_serve_and_evaluate(kubectl):
    assert (train(kubectl), outcome(kubectl, "sartor-evaluate")) == ("Complete", "Complete")
    assert "Accuracy 84.4" in kubectl("logs", "job/sartor-evaluate")
    wait_for(lambda: len(servers(kubectl)) == 2)
    kubectl("rollout", "status", "deployment/sartor", "--timeout=120s")


def test_a_rolling_update_loses_no_request(kubectl, counts):
    old = servers(kubectl)
    kubectl("rollout", "restart", "deployment/sartor")
    await_replacement(kubectl, old)
    assert outcomes(counts) == {"version 1"}


def test_deleting_pods_loses_no_request(kubectl, counts):
    for pod in servers(kubectl):  # each in turn, since some callers use only one
        kubectl("delete", pod, "--wait=false")
        await_replacement(kubectl, {pod})
    assert outcomes(counts) == {"version 1"}


def test_a_worse_model_never_serves_and_a_good_one_does(kubectl, counts, state):
    assert train(kubectl, "--recipe", "textbook") == "Failed"
    assert "below 84.20%" in kubectl("logs", "job/sartor-train", "--container=publish")
    assert [it.name for it in (state / "models/fashion-mnist").iterdir()] == ["1"]
    assert outcomes(counts) == {"version 1"}
    assert train(kubectl, "--seed", "1") == "Complete"
    assert outcomes(counts) == {"version 1", "version 2"}
