"""One import: read, wrap, name the classes, verify, calibrate, write."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sartor_core import files
from sartor_core.arrays import Floats, Images, Pixels
from sartor_core.errors import BadInput, BadModel
from sartor_core.imaging.preprocessing import Placement, Preprocessing
from sartor_core.limits import MAX_CLASSES
from sartor_core.model.card import Card, Provenance
from sartor_core.progress import remark
from sartor_core.statistics.drift import input_statistics
from sartor_core.statistics.promises import described
from sartor_core.text import listed
from sartor_training.export import writing
from sartor_training.export.file_check import with_working_preprocessing
from sartor_training.importing import classes, layouts, verifying, wrapping
from sartor_training.importing.choices import Choices
from sartor_training.importing.digits import MNIST_FILL, reads_digits
from sartor_training.importing.foreign import Foreign
from sartor_training.importing.verifying import Guess

_SPAN_LEEWAY, _MOST_SHIFT = 0.12, 0.08  # of the frame, where no data set shows how subjects vary


def import_model(original: Foreign, out: Path, choices: Choices) -> Card:
    layouts.scaling_for(original.shape, choices)  # flags that cannot fit are refused first
    images = wrapping.trial_images(original.shape)
    original, choices, scores = _with_scores_known(original, choices, images)
    one_by_one = not (
        original.batched and wrapping.batches_safely(original, choices, images, scores)
    )
    numbered = list(map(str, range(scores.shape[1])))
    own = classes.own_names(original, choices, images, scores) or numbered
    file_names_classes = own != numbered
    labels = classes.renamed(choices.labels, own, file_names_classes)
    graph = wrapping.wrap(original, choices, one_by_one, len(labels))

    def card_for(choices: Choices) -> Card:
        card = _card(original, choices, labels, graph)
        if choices.labels and file_names_classes and all(map(str.isdecimal, own)):
            return replace(card, data=Provenance("", False, "", labels, numbers=[*map(int, own)]))
        return card

    sample: Images = images
    if choices.data:
        guesses = (
            Guess(each, card_for(each), wrapping.wrap(original, each, one_by_one))
            for each in layouts.alternatives(original.shape, choices)
        )
        trial = verifying.best_trial(guesses, choices.data, file_names_classes)
        temperature, answers = verifying.calibrated(trial)
        if choices.promises:
            rule, answers = verifying.decided(trial, temperature, answers)
            trial = replace(trial, card=replace(trial.card, rule=rule))
        graph = wrapping.wrap(original, trial.choices, one_by_one, len(labels), temperature)
        sample = trial.card.resized(trial.test.images)
        card = replace(
            writing.tested(trial.card, trial.test, answers),
            recipe=trial.card.recipe | {"temperature": round(temperature, 5)},
            input_statistics=input_statistics(sample),
        )
        for note in [*trial.notes, *described(writing.promised(card, trial.test, answers))]:
            remark(note)
        if not (choices.fill or choices.framing):
            card = with_working_preprocessing(card, graph, trial.test)
    else:
        card = card_for(choices)
    remark(f"Classes: {listed(card.labels, 300)}")
    files.write(out, writing.sealed(graph, card, sample))
    return card


def _with_scores_known(
    original: Foreign, choices: Choices, images: Pixels
) -> tuple[Foreign, Choices, Floats]:
    """Finds out what the model's scores are. They come back with one for each class."""
    scores = wrapping.run(wrapping.wrap(original, choices, one_by_one=True), images)
    if (count := scores.shape[1]) > MAX_CLASSES:
        raise BadModel(
            f"it gives {count:,} scores, and a model has at most {MAX_CLASSES:,} classes"
        )
    if not original.score_count:
        choices = replace(choices, output=choices.output or wrapping.kind_of(scores, original))
        return _with_scores_known(replace(original, score_count=count), choices, images)
    if choices.output == "probabilities" and (scores < 0).any():
        raise BadInput("--output probabilities does not fit: the scores are not within 0–1")
    return original, choices, scores


def _card(original: Foreign, choices: Choices, labels: list[str], graph: bytes) -> Card:
    shape, scaling = original.shape, layouts.scaling_for(original.shape, choices)
    recipe: dict[str, Any] = {"input_max": choices.input_max}
    for name, values in {"mean": choices.mean, "std": choices.std}.items():
        recipe[name] = values[0] if len(values) == 1 else list(values)
    recipe |= {"bgr": bool(choices.bgr), "output": choices.output}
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
    return card if scaling else replace(card, preprocessing=_assumed_form(card, graph, choices))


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
