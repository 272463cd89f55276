"""One run of docker-compose.yml, under a name and on ports of its own."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from tests.containers.engine import Engine
from tests.containers.processes import run

TAG = "under-test"
_DEFAULTS = {
    "COMPOSE_PROJECT_NAME": "sartor-under-test",
    "COMPOSE_DISABLE_ENV_FILE": "1",
    "SARTOR_TAG": TAG,
    "GRPC_PORT": "0",
    "HTTP_PORT": "0",
    "PROMETHEUS_PORT": "0",
}


@dataclass(frozen=True)
class Stack:
    engine: Engine
    env: dict[str, str] = field(default_factory=dict)

    def compose(self, *words: object, timeout: float = 300) -> str:
        env = os.environ | self.engine.env | _DEFAULTS | self.env
        return run(*self.engine.compose, *words, env=env, timeout=timeout)

    def containers(self, service: str) -> list[str]:
        return self.compose("ps", "--all", "--quiet", service).split()

    def serve(self, replicas: int = 1) -> list[str]:
        self.compose("up", "--wait", "--scale", f"server={replicas}", "server")
        return self.containers("server")

    def evaluate(self, *flags: object) -> dict[str, Any]:
        return json.loads(self.compose("run", "--rm", "--no-deps", "client", "--json", *flags))

    def url(self, container: str, port: int = 8000) -> str:
        return f"http://{self.engine.docker('port', container, port)}"

    def images_served(self, container: str) -> float:
        token = (os.environ | self.env).get("SARTOR_TOKEN", "")
        text = self.engine.fetch(f"{self.url(container)}/metrics", token)
        families = {it.name: it for it in text_string_to_metric_families(text)}
        return sum(sample.value for sample in families["sartor_images"].samples)
