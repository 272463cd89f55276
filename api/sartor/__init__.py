"""Train an image classifier, run it in this process, or call a server that runs it.

Each name is imported when it is first used. The subpackages are the generated protobuf stubs.
"""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

__path__ = extend_path(__path__, __name__)  # in a checkout, the stubs lie in proto/
_HOMES = {"train": "sartor._train", "Evaluation": "sartor_client.evaluation.result"}

if TYPE_CHECKING:
    from sartor._train import train as train
    from sartor_client import *  # noqa: F403
    from sartor_client.evaluation.result import Evaluation as Evaluation
else:

    def __dir__() -> list[str]:
        return sorted([*import_module("sartor_client").__all__, *_HOMES])

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name.startswith("_") or name not in __dir__():
            raise AttributeError(f"module 'sartor' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "sartor_client")), name)
