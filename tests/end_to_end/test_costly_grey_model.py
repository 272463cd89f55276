"""A large grey model, as for X-rays, is treated by its cost and not by its colour."""

import asyncio

import numpy as np
import pytest
import torch
from torch import nn

from sartor_client import AsyncClient, TooLarge, load
from tests.harness import card_of, png, sartor, sartor_json

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGES = np.random.default_rng(0).integers(0, 256, (300, 96, 96), np.uint8)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grey")
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 5), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2))
    torch.onnx.export(network.eval(), (torch.zeros(1, 1, 96, 96),), folder / "raw.onnx")
    flags = ["--input-max", 1, "--output", "logits", "--out", folder / "xray.onnx"]
    sartor("import", folder / "raw.onnx", *flags)
    return folder / "xray.onnx"


def test_it_sees_the_whole_frame_and_is_known_to_be_costly(model):
    assert card_of(model).preprocessing.framing == "full"
    assert load(model).is_costly


def test_its_messages_are_sized_to_the_timeout(model, serve, tmp_path):
    np.savez(tmp_path / "data.npz", images=IMAGES, labels=np.arange(len(IMAGES)) % 2)
    server = serve(model)
    flags = ["--target", server.target, "--data", tmp_path / "data.npz", "--timeout", 2]
    assert sartor_json("evaluate", *flags)["total"] == len(IMAGES)
    assert server.metric("sartor_requests_total", route="ClassifyStream") > 1


def test_gathered_calls_are_answered_as_each_is_ready_and_can_be_cancelled(model, serve):
    async def main():
        async with AsyncClient(server.target) as client:
            calls = [asyncio.create_task(client.classify(image)) for image in [*IMAGES] * 10]
            done, waiting = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            assert len(done) < len(IMAGES)
            assert all(call.result().label in "01" for call in done)
            for call in waiting:
                call.cancel()
            await client.classify(IMAGES[0])  # which is sent after all of those

    server = serve(model)
    asyncio.run(main())
    assert server.metric("sartor_images_total") < 5 * len(IMAGES)


def test_a_bad_file_raises_the_same_error_here_and_through_a_server(model, serve):
    files = [png(np.zeros((1, 70_000), np.uint8)), png(np.zeros((9, 9), np.uint8)), b"junk"]
    with serve(model).client() as client:
        here, there = (it.classify_batch(files).errors.values() for it in (load(model), client))
    assert [(type(it), str(it)) for it in here] == [(type(it), str(it)) for it in there]
    assert type(next(iter(there))) is TooLarge
