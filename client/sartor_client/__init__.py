"""Sartor's Python SDK."""

from sartor_client.aio import AsyncClient
from sartor_client.client import Client
from sartor_client.local import Model, load
from sartor_client.results import Listing, ModelInfo, ModelRef, Prediction, Predictions
from sartor_client.statistics import Statistics
from sartor_client.transport.connection import Tls
from sartor_core.errors import (
    BadInput,
    BadModel,
    BlankImage,
    DeadlineExceeded,
    ModelChanged,
    ModelNotFound,
    Overloaded,
    SartorError,
    ServerFault,
    TooLarge,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "BadInput",
    "BadModel",
    "BlankImage",
    "Client",
    "DeadlineExceeded",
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
]
