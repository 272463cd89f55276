"""Train an image classifier, run it in this process, or call a server that runs it.

Each name is imported when it is first used. The subpackages are the generated protobuf stubs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sartor_cli.library import train
    from sartor_client import (
        AsyncClient,
        BadInput,
        BadModel,
        BlankImage,
        Client,
        DeadlineExceeded,
        Listing,
        Model,
        ModelChanged,
        ModelInfo,
        ModelNotFound,
        ModelRef,
        Overloaded,
        Prediction,
        Predictions,
        SartorError,
        ServerFault,
        Statistics,
        Tls,
        TooLarge,
        Unauthenticated,
        Unavailable,
        load,
    )
    from sartor_client.evaluation.result import Evaluation

__all__ = [
    "AsyncClient",
    "BadInput",
    "BadModel",
    "BlankImage",
    "Client",
    "DeadlineExceeded",
    "Evaluation",
    "Listing",
    "Model",
    "ModelChanged",
    "ModelInfo",
    "ModelNotFound",
    "ModelRef",
    "Overloaded",
    "Prediction",
    "Predictions",
    "SartorError",
    "ServerFault",
    "Statistics",
    "Tls",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "load",
    "train",
]
_HOMES = {"train": "sartor_cli.library", "Evaluation": "sartor_client.evaluation.result"}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'sartor' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, "sartor_client")), name)

    def __dir__() -> list[str]:
        return __all__
