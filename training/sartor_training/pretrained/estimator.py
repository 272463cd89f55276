"""Fits `--model pretrained`: a softmax on each backbone, of which validation picks what to keep."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from sartor_core.arrays import Floats
from sartor_core.datasets import Examples
from sartor_core.inference.runner import answers_from
from sartor_core.inference.session import INPUT
from sartor_core.statistics.metrics import Difference
from sartor_training.estimator import Estimator, Export
from sartor_training.export import writing
from sartor_training.export.graph import Graph
from sartor_training.fitting.recipe import Recipe
from sartor_training.fitting.validation import ENOUGH, Validation, softmax
from sartor_training.hub.sources import Source
from sartor_training.pretrained import backbones
from sartor_training.pretrained.backbones import Preference
from sartor_training.pretrained.cascade import Cascade, cheapest
from sartor_training.pretrained.extractor import Extractor, extractor_for
from sartor_training.pretrained.fine_tuning import fine_tuned
from sartor_training.pretrained.head import Head
from sartor_training.pretrained.stage import Stage
from sartor_training.splits import Choices, Splits, dividing

_CHECKED = 4  # images, on which the finished graph must repeat the heads' answers
_LEAST_HELD_OUT = 30  # images, to tell whether fine-tuning has helped
_GOOD_ENOUGH = 0.98  # of accuracy, above which fine-tuning is not worth its time
# Another CPU rounds a few values the other way, and each int8 layer passes that on.
_INT8_PROBE_TOLERANCE = 0.25


class Pretrained(Estimator):
    """It is given one backbone, or a small and a large one with a preference."""

    name, kind = "pretrained", Head
    model: Head

    def __init__(self, sources: list[Source], preference: Preference = "balance") -> None:
        self._backbone, self._large = sources[0], sources[1] if sources[1:] else None
        self._preference = preference if self._large else None
        self._extractors: dict[Source, Extractor] = {}
        self._teachers: tuple[Stage, Stage | None] | None = None  # what fine-tuning began from
        self.seconds = 0

    def adjusted(self, choices: Choices) -> Choices:
        side = choices.side or backbones.side_for(self._large or self._backbone)
        least = _LEAST_HELD_OUT if self._preference == "speed" else math.inf
        return replace(choices, side=side, needs_colour=True, least_held_out=least)

    def features(self, examples: Examples) -> Floats:
        with self._timed():
            return self._extractor(self._backbone, examples).features(examples)

    def fit(self, data: Splits, recipe: Recipe) -> Validation:
        self._recipe = recipe
        with self._timed():
            self._chosen, others = self._choose(data)
        last = self._stages[-1]
        self.model, self.epochs = last.head, last.epochs
        if last.name_weight:
            data.notes.say(
                "The names of the classes help to tell them apart, so they are used too."
            )
        data.notes.say(f"The model is {self._described(self._chosen)}.")
        data.notes.say(*(f"Not chosen: {self._described(other)}." for other in others))
        return self._chosen.validation

    def refit(self, training: Examples) -> None:
        for stage in self._stages:
            if self._teachers:
                stage.extractor = fine_tuned(*self._teachers, training, self._recipe)
            stage.learn(training)

    def export(self, data: Splits, temperature: float) -> Export:
        graph = Graph(data.training.images.shape[1:], len(data.labels))
        logits, distances = self._chosen.export(graph, INPUT)
        whole = graph.finish(graph.Softmax(graph.Div(logits, np.float32(temperature))), distances)
        with self._timed():
            test_logits, test_distances = self._chosen.scores(data.test)
        expected = softmax(test_logits / np.float32(temperature))
        is_int8 = any(stage.extractor.is_int8 for stage in self._stages)
        return Export(
            writing.first_faithful(
                [writing.Candidate(whole)], data.test.images[:_CHECKED], expected[:_CHECKED]
            ),
            answers_from([expected, test_distances]),
            {"int8": is_int8, **self._facts()},
            _INT8_PROBE_TOLERANCE if is_int8 else 0.01,
        )

    def _choose(self, data: Splits) -> tuple[Stage | Cascade, list[Stage | Cascade]]:
        """The model, and the others that were tried."""

        def frozen(source: Source) -> Stage:
            return Stage(self._extractor(source, data.training), data, self._recipe)

        small = frozen(self._backbone)
        if not self._large:
            return small, []
        if self._preference == "speed" and len(data.held_out) < _LEAST_HELD_OUT:
            data.notes.say(
                "There are too few photos to fine-tune on, so the backbone stays frozen."
            )
            return small, []
        large = frozen(self._large)
        tried: list[Stage | Cascade] = [small, large, cheapest(small, large)]
        chosen = large if self._preference == "accuracy" else tried[-1]
        # Unless it halves the errors, the large one knows such images little better than the small.
        is_teacher = (~large.validation.right).sum() <= (~small.validation.right).sum() / 2
        if self._preference == "speed":
            chosen = self._tuned_if_better(small, small, large if is_teacher else None, data, tried)
        elif not (is_teacher or data.cross_validates or chosen.validation.accuracy > _GOOD_ENOUGH):
            chosen = self._tuned_if_better(chosen, small, None, data, tried)
        if self._preference == "balance" and chosen is large:
            data.notes.say(
                "Validation cannot show that the small network may answer first, so the large one "
                "answers alone. --prefer speed takes the small one."
            )
        return chosen, [other for other in dict.fromkeys(tried) if other is not chosen]

    def _tuned_if_better(
        self,
        rival: Stage | Cascade,
        small: Stage,
        teacher: Stage | None,
        data: Splits,
        tried: list[Stage | Cascade],
    ) -> Stage | Cascade:
        """Folds cannot judge a backbone that has learned, so it needs held-out photos."""
        is_wanted = self._preference == "speed"
        least_held_out = _LEAST_HELD_OUT if is_wanted else ENOUGH
        parts, rivals = data, rival.validation.right[: len(data.held_out)]
        if not data.held_out and (held := dividing.held_out(data.training, least_held_out)).any():
            parts = replace(data, training=data.training[~held], held_out=data.training[held])
            small, rivals = (
                Stage(small.extractor, parts, self._recipe),
                rival.validation.right[held],
            )
        if len(parts.held_out) < least_held_out:
            return rival
        backbone = fine_tuned(small, teacher, parts.training, self._recipe)
        tried.append(student := Stage(backbone, parts, self._recipe, has_learned=True))
        gain = Difference.between(rivals, student.validation.right)
        if not (gain.change >= 0 if is_wanted else gain.verdict == "better"):
            return rival
        self._teachers = small, teacher
        if parts is not data:
            student.learn(data.training)
        return student

    def _extractor(self, source: Source, examples: Examples) -> Extractor:
        if source not in self._extractors:
            self._extractors[source] = extractor_for(source, examples)
        return self._extractors[source]

    @property
    def _stages(self) -> list[Stage]:
        chosen = self._chosen
        return [chosen.small, chosen.large] if isinstance(chosen, Cascade) else [chosen]

    def _described(self, model: Stage | Cascade) -> str:
        if isinstance(model, Cascade):
            small, large = (
                stage.extractor.source.short_name for stage in (model.small, model.large)
            )
            what = f"{small}, passing {model.passed_share:.0%} of photos on to {large}"
        else:
            is_frozen = model.extractor is self._extractors[model.extractor.source]
            what = f"{model.extractor.source.short_name}{' alone' if is_frozen else ', fine-tuned'}"
        found = model.validation
        accuracy = f"{found.accuracy:.1%} right in validation, " if found.fair.any() else ""
        return f"{what}: {accuracy}{1000 * model.seconds:.3g} ms a photo on one core"

    def _facts(self) -> dict[str, Any]:
        last = self._stages[-1]
        facts: dict[str, Any] = {"prefer": self._preference, **last.extractor.source.credit()}
        facts |= {"name_weight": last.name_weight, "fine_tuned": bool(self._teachers)}
        if isinstance(self._chosen, Cascade):
            facts["passed_on"] = round(self._chosen.passed_share, 3)
            facts["first_stage"] = self._backbone.credit()
        return facts

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started
