"""One import: read, wrap, name the classes, verify, calibrate, write."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sartor_core import files
from sartor_core.arrays import Floats, Images, Pixels
from sartor_core.errors import BadInput, BadModel
from sartor_core.imaging.preprocessing import Placement, Preprocessing
from sartor_core.model.card import Card, Provenance
from sartor_core.progress import remark
from sartor_core.statistics.drift import input_statistics
from sartor_core.text import listed, quoted
from sartor_training.export import writing
from sartor_training.export.file_check import with_working_preprocessing
from sartor_training.importing import layouts, outputs, verifying, wrapping
from sartor_training.importing.choices import Choices
from sartor_training.importing.digits import MNIST_FILL, reads_digits
from sartor_training.importing.foreign import Foreign

_SPAN_LEEWAY, _MOST_SHIFT = 0.12, 0.08  # of the frame, where no data set shows how subjects vary


def import_model(original: Foreign, out: Path, choices: Choices) -> Card:
    shape, scaling = original.shape, layouts.scaling_for(original.shape, choices)
    images = wrapping.trial_images(shape)
    scores = wrapping.run(wrapping.wrap(original, choices, one_by_one=True), images)
    if (count := scores.shape[1]) < 2:
        raise BadModel("it returns one score per image; expected one for each class")
    output = choices.output or wrapping.kind_of(scores)
    if output == "probabilities" and not ((scores >= 0).all() and scores.sum(axis=1).all()):
        raise BadInput("--output probabilities does not fit: the scores are negative or all zero")
    one_by_one = not (
        original.batched and wrapping.batches_safely(original, choices, images, scores)
    )
    graph = wrapping.wrap(original, choices, one_by_one, output, count)

    numbered = [str(number) for number in range(count)]
    own = _own_classes(original, choices, images, scores) or numbered
    file_names_classes = own != numbered
    labels = _labels(choices.labels, own, file_names_classes)
    mean, std = (
        values[0] if len(values) == 1 else list(values) for values in (choices.mean, choices.std)
    )
    recipe: dict[str, Any] = {
        "input_max": choices.input_max,
        "mean": mean,
        "std": std,
        "output": output,
    }
    recipe |= {"source_sha256": original.digest, **choices.credit}
    preprocessing = (
        Preprocessing.whole(shape, scaling) if scaling else Preprocessing(shape[0], shape[1])
    )
    card = Card(
        "imported",
        labels,
        *preprocessing.size,
        preprocessing,
        recipe=recipe,
        channels=preprocessing.channels,
    )
    if choices.labels and file_names_classes and all(map(str.isdecimal, own)):
        card = replace(card, data=Provenance("", False, "", labels, numbers=list(map(int, own))))
    if not scaling:
        card = replace(card, preprocessing=_assumed_form(card, graph, choices))

    sample: Images = images
    if choices.data:
        is_named = bool(choices.labels) or file_names_classes
        unscaled = wrapping.wrap(original, choices, one_by_one)
        trial = verifying.best_trial(
            card, unscaled, choices.data, choices, is_named, file_names_classes
        )
        temperature, answers = verifying.calibrated(trial)
        graph = wrapping.wrap(original, choices, one_by_one, output, count, temperature)
        sample = trial.card.resized(trial.test.images)
        card = replace(
            writing.tested(trial.card, trial.test, answers),
            recipe=recipe | {"temperature": round(temperature, 5)},
            input_statistics=input_statistics(sample),
        )
        for note in trial.notes:
            remark(note)
        if not (choices.fill or choices.framing):
            card = with_working_preprocessing(card, graph, trial.test)
    remark(f"Classes: {listed(card.labels, 300)}")
    files.write(out, writing.sealed(graph, card, sample))
    return card


def _own_classes(
    original: Foreign, choices: Choices, images: Pixels, scores: Floats
) -> list[str] | None:
    """The names under which the best scores agree with the model's own label output."""
    count, best = scores.shape[1], scores.argmax(axis=1).tolist()
    if not original.labeller:
        return original.declared if len(original.declared or []) == count else None
    said = list(map(str, wrapping.own_labels(original, choices, images)))
    candidates = [original.declared or [], *outputs.lists_of_names(original.labeller.graph)]
    if said[0].lstrip("-").isdecimal():  # as from ArgMax + 1
        candidates.append([str(int(said[0]) - best[0] + at) for at in range(count)])
    ties = scores >= scores.max(axis=1, keepdims=True) - 1e-6
    for names in (names for names in candidates if len(set(names)) == len(names) == count):
        if all(
            name in names and tied[names.index(name)] for name, tied in zip(said, ties, strict=True)
        ):
            return names
    raise BadModel(
        f"its output {quoted(original.labeller.graph.output[0].name)} is not the class with the "
        "highest score, so our labels would differ from its own. Export it with the scores alone"
    )


def _labels(given: list[str] | None, own: list[str], file_names_classes: bool) -> list[str]:
    """The classes in the model's order. `given` has that order too, or entries such as 5=five."""
    labels = given or own
    pairs = dict(entry.partition("=")[::2] for entry in labels if "=" in entry)
    if len(pairs) == len(labels) and set(pairs) == set(own):
        labels = [pairs[name] for name in own]
    elif given and all(map(str.isdecimal, own)) and own != sorted(own, key=int):
        raise BadInput(
            f"the model's classes are in the order {quoted(own, 200)}, so a list of names is "
            f"ambiguous. Name each one, as in --labels {own[0]}=NAME,{own[1]}=NAME,…"
        )
    if not len(set(labels)) == len(labels) == len(own):
        raise BadInput(f"the model has {len(own)} classes; --labels needs as many different names")
    if file_names_classes and labels != own and set(labels) == set(own):
        raise BadInput(f"--labels contradicts the file, whose classes are {quoted(own, 300)}")
    return labels


def _assumed_form(card: Card, graph: bytes, choices: Choices) -> Preprocessing:
    """Light on dark, as the flags say or else as the model's answers suggest."""
    preprocessing = replace(card.preprocessing, transposed=bool(choices.transposed))
    fill = choices.fill or (
        MNIST_FILL if reads_digits(replace(card, preprocessing=preprocessing), graph) else None
    )
    if fill:
        placement = Placement(
            round(fill - _SPAN_LEEWAY, 3), round(fill + _SPAN_LEEWAY, 3), _MOST_SHIFT
        )
        preprocessing = replace(preprocessing, fill=fill, placement=placement)
    return replace(preprocessing, framing=choices.framing or preprocessing.framing)
