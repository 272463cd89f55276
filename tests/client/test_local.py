"""`import sartor`: training and running a model in this process."""

import asyncio
import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import sartor
from sartor_core.imaging.formats import as_file
from tests import harness
from tests.harness import png, sartor_json
from tests.shapes import picture, saved, write_shapes


@pytest.fixture(scope="module")
def colour_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colour")
    shapes = write_shapes(folder / "shapes", 20)
    sartor.train(shapes, model="pretrained", resize=84).save(folder / "shapes.onnx")
    return folder / "shapes.onnx"


def modules_after(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_importing_loads_nothing_heavy_and_running_needs_no_torch(models):
    assert not {"numpy", "grpc", "onnxruntime", "torch"} & {*modules_after("import sartor")}
    running = f"import sartor; sartor.load(r'{models}/cnn.onnx').evaluate('fashion-mnist')"
    assert not {"torch", "pandas", "onnx"} & {*modules_after(running)}


def assert_same(here, there):
    assert (here.labels, here.model.digest) == (there.labels, there.model.digest)
    np.testing.assert_allclose(here.probabilities, there.probabilities, atol=1e-6)
    np.testing.assert_array_equal(here.pictures, there.pictures)
    np.testing.assert_array_equal(here.unfamiliar, there.unfamiliar)
    assert repr(here.errors) == repr(there.errors)


@pytest.mark.parametrize("name", ["softmax", "cnn"])
def test_grey_answers_are_the_servers(name, models, client, fashion):
    model, blank = sartor.load(models / f"{name}.onnx"), png(np.zeros((9, 9), np.uint8))
    files = [png(fashion.images[0]), b"junk", saved(picture(1), "JPEG"), blank, "absent.png"]
    for images in (fashion.images[:3000], files):
        there = client.classify_batch(images, model=name, pictures=True)
        assert_same(model.classify_batch(images, pictures=True), there)
    assert sorted(there.errors) == [1, 3, 4]


def test_colour_answers_are_the_servers(colour_model, serve):
    model, files = sartor.load(colour_model), [saved(picture(it), "JPEG") for it in range(5)]
    noise = np.random.default_rng(0).integers(0, 256, (3, 84, 84, 3), np.uint8)
    with serve(colour_model).client() as client:
        for images in ([*files, b""], noise):
            there = client.classify_batch(images, pictures=True)
            assert_same(model.classify_batch(images, pictures=True), there)
    assert there.unfamiliar.all()


def test_bad_calls_fail_as_they_do_on_a_server(models, client):
    model = sartor.load(models / "softmax.onnx")
    for image in (np.zeros((5, 5), np.uint8), np.zeros((28, 28)), b"junk"):
        with pytest.raises(sartor.BadInput) as here:
            model.classify(image)
        with pytest.raises(sartor.BadInput) as there:
            client.classify(image)
        assert str(here.value) == str(there.value)
    with pytest.raises(sartor.BadModel, match="cannot load"):
        sartor.load(__file__)


def test_training_on_arrays_gives_the_commands_model(small_npz, here):
    arrays = np.load(small_npz)
    parts = [(arrays[f"x_{it}"], arrays[f"y_{it}"]) for it in ("train", "test")]
    model = sartor.train(tuple(parts), epochs=2, seed=3)
    assert not list(here.iterdir())
    flags = ["--epochs", 2, "--seed", 3, "--out", "m.onnx"]
    accuracy = sartor_json("train", "--data", small_npz, *flags)["test_accuracy"]
    assert model.evaluate(parts[1]).accuracy == accuracy > 0.6
    np.testing.assert_array_equal(
        *(it.classify_batch(parts[1][0]).probabilities for it in (model, sartor.load("m.onnx")))
    )


@pytest.mark.parametrize("flags", [{"epochs": 0}, {"model": "forest"}, {"lr": "fast"}])
def test_training_names_a_bad_argument(flags):
    with pytest.raises(sartor.BadInput, match=next(iter(flags))):
        sartor.train("glyphs", **flags)


def test_results_as_tables(models, fashion, here):
    model = sartor.load(models / "softmax.onnx")
    (here / "<b>.png").write_bytes(png(fashion.images[0]))
    answers = model.classify_batch(["<b>.png", "absent.png"])
    frame = answers.to_pandas(probabilities=True)
    assert frame.path.tolist() == ["<b>.png", "absent.png"]
    assert (frame.label[0], frame["p(Ankle boot)"][0]) == ("Ankle boot", answers[0].confidence)
    assert frame.label.isna()[1]
    assert "No such file" in frame.error[1]
    assert "2 images by softmax version 1, 1 failed: 1 'Ankle boot'" in repr(answers)
    assert "<td>&lt;b&gt;.png</td>" in answers._repr_html_()
    evaluation = model.evaluate()
    assert evaluation.to_pandas().correct.mean() == evaluation.accuracy
    assert "<td>Shirt</td>" in evaluation._repr_html_()


def test_a_pickled_model_loads_once_in_a_process(models, fashion):
    pickled = pickle.dumps(sartor.load(models / "softmax.onnx"))
    assert pickle.loads(pickled) is pickle.loads(pickled)
    answers = pickle.loads(pickled).classify_batch([png(fashion.images[0]), b""])
    assert copy.deepcopy(answers).labels == ["Ankle boot", None]


def test_commands_take_a_file_in_place_of_a_server(models, server):
    files = [models / f"{it}.onnx" for it in ("softmax", "template")]
    served = sartor_json("evaluate", "--target", server.target)
    assert sartor_json("evaluate", "--model", files[0])["confusion"] == served["confusion"]
    mixed = sartor_json("compare", files[0], f"{server.target}/template")
    assert sartor_json("compare", *files)["flipped"] == mixed["flipped"] != []
    refused = harness.sartor("evaluate", "--model", files[0], "--report", files[0], status=2)
    assert "--report" in refused.stderr


def test_evaluate_decodes_each_small_file_once(models, fashion, here, monkeypatch):
    from PIL import Image

    for at in range(50):
        (here / str(fashion.labels[at])).mkdir(exist_ok=True)
        (here / f"{fashion.labels[at]}/{at}.bmp").write_bytes(as_file(fashion.images[at], "BMP"))
    model, opened, real = sartor.load(models / "softmax.onnx"), [], Image.open
    monkeypatch.setattr(Image, "open", lambda *it, **more: opened.append(1) or real(*it, **more))
    assert (
        model.evaluate(here).correct
        == model.evaluate((fashion.images[:50], fashion.labels[:50])).correct
    )
    assert len(opened) == 50


def test_answers_line_up_with_a_shuffled_series_and_can_be_sliced(models, fashion):
    files = [png(it) for it in fashion.images[:20]] + [b"junk"]
    model, table = sartor.load(models / "softmax.onnx"), pd.DataFrame({"file": files})
    table = table.sample(frac=1, random_state=0)
    table["label"] = model.classify_batch(table.file).to_pandas().label
    answers = model.classify_batch(files)
    assert table.sort_index().label[:20].tolist() == answers.labels[:20]
    assert (answers[-2:].labels, list(answers[-2:].errors)) == (answers.labels[-2:], [1])


def test_labels_as_pandas_and_dictionaries_hold_them(fashion):
    images, numbers = fashion.images[:1000], fashion.labels[:1000]
    names = np.array(fashion.classes, object)[numbers]
    by_number = dict(reversed([*enumerate(fashion.classes)]))
    assert sartor.train(images, numbers, labels=by_number, epochs=1).labels == fashion.classes
    one_hot = sartor.train(images, pd.get_dummies(names), epochs=1)
    assert one_hot.evaluate(images, names).accuracy > 0.4
    for missing in (np.nan, None, pd.NA):
        with pytest.raises(sartor.BadInput, match="image 3 has no label"):
            sartor.train(images, [*names[:3], missing, *names[4:]])
    with pytest.raises(sartor.BadInput, match="a folder for each class"):
        sartor.train(["a.jpg", "b.jpg"], ["mug", "plate"])


def test_the_asyncio_client_keeps_a_series_index_too(server, fashion):
    async def classify():
        async with sartor.AsyncClient(server.target) as client:
            return await client.classify_batch(pd.Series([png(fashion.images[0])], [10]))

    assert asyncio.run(classify()).to_pandas().label[10] == "Ankle boot"


def test_small_files_get_the_same_pixels_together_as_alone(models, client, fashion):
    real, model = fashion.images[:40], sartor.load(models / "softmax.onnx")
    odd = [*(255 - real[:9]), *np.pad(real[:9, ::2, ::2], ((0, 0), (0, 14), (0, 14))), real[0, :20]]
    files = [b"junk", png(0 * real[0]), *map(png, [*real, *odd, *real])]
    alone = [model.card.pixels_of(it) for it in files[2:]]
    for answers in (it.classify_batch(files, pictures=True) for it in (model, client)):
        assert [type(it) for it in answers.errors.values()] == [sartor.BadInput, sartor.BlankImage]
        np.testing.assert_array_equal(answers.pictures[2:], alone)


def test_only_train_prints_and_it_can_be_quiet(capfd):
    model = sartor.train("glyphs", quiet=True)
    model.evaluate()
    assert capfd.readouterr() == ("", "")
    sartor.train("glyphs")
    assert "Training softmax" in capfd.readouterr().err
