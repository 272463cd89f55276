import asyncio
import itertools
import queue
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import sartor_client
from sartor_client import AsyncClient, BadInput, BlankImage, Client, DeadlineExceeded, ModelNotFound
from tests.harness import png, wait_for


def test_every_kind_of_input_gives_the_same_answer(client, fashion, expected, tmp_path):
    image = fashion.images[0]
    (path := tmp_path / "boot.png").write_bytes(png(image))
    kinds = [
        image,
        image.astype(int),
        np.asfortranarray(image),
        path,
        str(path),
        png(image),
        Image.open(path),
    ]
    for answer in [*map(client.classify, kinds), *client.classify_batch(kinds)]:
        assert (answer.label, answer.label_id) == ("Ankle boot", 9)
        assert answer.confidence == pytest.approx(expected[0].max())
        assert answer.top(2)[0] == ("Ankle boot", answer.probabilities["Ankle boot"])
    assert np.array_equal(client.classify(path, pictures=True).picture, image)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((2, 28, 28)), "could run to 1 or to 255"),
        (np.full((2, 28, 28), 300), "within 0–255"),
        (np.zeros((2, 28, 28, 3), np.uint8), "softmax takes grey images"),
        (np.zeros((0, 28, 28), np.uint8), "no pixels"),
        (np.zeros((5000, 32, 32), np.uint8), "not 32×32"),
        ([], "empty"),
    ],
)
def test_input_that_could_be_misread_is_refused(client, images, message):
    with pytest.raises(BadInput, match=message):
        client.classify_batch(images)


def test_large_input_is_split_and_stays_in_order(client, fashion, expected):
    answers = client.classify_batch(np.tile(fashion.images, (10, 1, 1)))
    np.testing.assert_allclose(answers.probabilities, np.tile(expected, (10, 1)), atol=1e-6)


def test_a_stream_answers_item_by_item_however_it_merges_and_splits(
    server, client, fashion, expected
):
    items = [*np.split(fashion.images[:300], 300), fashion.images[300:9000], fashion.images[9000:]]
    sent = server.metric("sartor_requests_total", route="ClassifyStream")
    answers = list(client.stream(items, batch_size=10_000, pictures=True))
    assert [len(it) for it in answers] == [len(it) for it in items]
    together = sartor_client.Predictions.join(answers)
    np.testing.assert_allclose(together.probabilities, expected, atol=1e-6)
    assert np.array_equal(together.pictures, fashion.images)
    assert server.metric("sartor_requests_total", route="ClassifyStream") - sent < 300


def test_a_failed_file_keeps_its_place(client, fashion):
    files = [png(image) for image in fashion.images[:70]]
    files[40], files[66] = "absent.png", png(np.zeros((28, 28), np.uint8))
    answers = client.classify_batch(files)
    assert {at: type(error) for at, error in answers.errors.items()} == {
        40: BadInput,
        66: BlankImage,
    }
    assert answers.labels[40] is None
    assert answers[-1].label == client.classify(fashion.images[69]).label
    with pytest.raises(BadInput, match="No such file"):
        answers[40]


def test_a_stream_reads_only_a_little_ahead_and_copies_reused_buffers(client, fashion, expected):
    taken, buffer = itertools.count(), np.empty((28, 28), np.uint8)

    def endless():
        while True:
            buffer[:] = fashion.images[next(taken)]
            yield buffer

    labels = [it.label_ids[0] for it in itertools.islice(client.stream(endless()), 100)]
    assert labels == expected[:100].argmax(axis=1).tolist()
    assert next(taken) < 130


def test_a_stream_answers_before_more_input_comes_and_passes_on_its_error(client, fashion):
    turns = queue.Queue()

    def source():
        yield fashion.images[0]
        yield turns.get()
        raise KeyError("the caller's own")

    answers = client.stream(source())
    assert next(answers).labels == ["Ankle boot"]
    turns.put(fashion.images[2])
    assert next(answers).labels == ["Trouser"]
    with pytest.raises(KeyError):
        next(answers)


def test_threads_share_messages(server, client, fashion, expected):
    calls = server.metric("sartor_requests_total", route="Classify")
    with ThreadPoolExecutor(64) as pool:
        labels = [answer.label_id for answer in pool.map(client.classify, fashion.images[:2000])]
    assert labels == expected[:2000].argmax(axis=1).tolist()
    assert server.metric("sartor_requests_total", route="Classify") - calls < 1000


def test_merged_async_calls_keep_their_own_errors_and_deadlines(server, fashion, expected):
    async def main():
        async with AsyncClient(server.target) as client:
            return await asyncio.gather(
                client.classify(b"junk"),
                client.classify(png(fashion.images[0])),
                client.classify(fashion.images[0, :9]),
                client.classify(fashion.images[0], model="absent"),
                client.classify(fashion.images[0], timeout=1e-6),
                *map(client.classify, fashion.images[:200]),
                return_exceptions=True,
            )

    calls = server.metric("sartor_requests_total", route="Classify")
    outcomes = asyncio.run(main())
    kinds = [BadInput, sartor_client.Prediction, BadInput, ModelNotFound, DeadlineExceeded]
    assert [type(outcome) for outcome in outcomes[:5]] == kinds
    assert [it.label_id for it in outcomes[5:]] == expected[:200].argmax(axis=1).tolist()
    assert server.metric("sartor_requests_total", route="Classify") - calls <= 8  # for 205 calls


def test_async_batches_and_streams(server, fashion, expected):
    async def source():
        for batch in np.split(fashion.images, 20):
            yield batch

    async def main():
        async with AsyncClient(server.target, model="softmax") as client:
            streamed = [answers.probabilities async for answers in client.stream(source())]
            return np.concatenate(streamed), (
                await client.classify_batch(fashion.images)
            ).probabilities

    for probabilities in asyncio.run(main()):
        np.testing.assert_allclose(probabilities, expected, atol=1e-6)


def test_a_silent_server_meets_the_deadline(fashion):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.2)
        with client:
            for images in (fashion.images[:1], fashion.images):
                with pytest.raises(DeadlineExceeded):
                    client.classify_batch(images)
            with pytest.raises(DeadlineExceeded):
                list(client.stream(fashion.images))


def test_closing_ends_a_waiting_stream_with_an_error(server, fashion):
    source, client = queue.Queue(), server.client(timeout=float("inf"))
    source.put(fashion.images[0])
    answers = client.stream(iter(lambda: [source.get()], None))
    assert next(answers).labels == ["Ankle boot"]
    client.close()
    for call in (lambda: next(answers), lambda: client.classify(fashion.images[0])):
        with pytest.raises(BadInput, match="closed"):
            call()


def test_cancelled_async_work_stops_and_takes_no_more_input(server, fashion):
    async def main():
        waiting, cancelled = asyncio.Event(), asyncio.Event()

        async def source():
            yield fashion.images[0]
            try:
                waiting.set()
                await asyncio.Future()
            finally:
                cancelled.set()

        async with AsyncClient(server.target) as client:
            await anext(answers := client.stream(source()))
            await waiting.wait()
            await answers.aclose()
            await asyncio.wait_for(cancelled.wait(), 30)

            many = np.tile(fashion.images, (20, 1, 1))
            call = asyncio.create_task(client.classify_batch(many, model="cnn"))
            await asyncio.to_thread(wait_for, lambda: server.metric("sartor_queue_bytes"))
            call.cancel()
            await asyncio.to_thread(wait_for, lambda: not server.metric("sartor_queue_bytes"))

    before = server.metric("sartor_images_total", model="cnn")
    asyncio.run(main())
    assert server.metric("sartor_images_total", model="cnn") - before < 100_000
