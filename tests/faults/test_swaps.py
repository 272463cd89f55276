import random

import numpy as np

from sartor_core.inference.session import Session
from sartor_core.model import model_file
from tests.harness import pixels_request, wait_for


def test_swaps_and_bad_files_under_load(serve, folder, models, fashion, repeating, long):
    good = [(models / f"{name}.onnx").read_bytes() for name in ("template", "softmax")]
    digests = [model_file.unseal(content)[1] for content in good]
    answers = {
        key: Session(it).run(fashion.images[:64]) for key, it in zip(digests, good, strict=True)
    }
    server, file, chance = serve(folder), folder / "shop/1/model.onnx", random.Random(0)
    seen = []

    def call():
        response = server.stub.Classify(
            pixels_request(fashion.images[:64], return_probabilities=True)
        )
        np.testing.assert_allclose(
            response.probabilities, answers[response.model.digest].ravel(), atol=1e-5
        )
        seen.append(response.model.digest)

    def spoiled(content, kind):
        at = chance.randrange(len(content))
        return [
            content[:at],
            content[:at].ljust(len(content), b"\0"),
            content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :],
            (models / "glyphs.onnx").read_bytes(),
        ][kind % 4]

    memory = []
    with repeating(call, call, call):
        for swap in range(200 if long else 12):
            file.write_bytes(spoiled(good[swap % 2], swap // 2))  # in place, as `cp` would
            wait_for(server.refusals)
            file.write_bytes(good[swap % 2])
            wait_for(lambda swap=swap: seen[-1:] == [digests[swap % 2]] and not server.refusals())
            memory.append(server.megabytes())
    print(f"\n{len(memory)} swaps, {len(seen)} calls, {memory[4]:.0f} MB to {memory[-1]:.0f} MB")
    assert set(seen) == set(digests)
    if long:
        assert memory[-1] < 1.1 * memory[4]
