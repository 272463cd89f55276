"""Runs a folder's photos through the backbone, a few at a time, so that labelling can begin."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sartor_core.arrays import Integers, unit_length
from sartor_core.datasets import Examples, groups, image_files
from sartor_core.datasets.finding.index import Entry
from sartor_core.datasets.layout import ImageFiles
from sartor_core.errors import BadInput
from sartor_core.files import read_at_most
from sartor_core.imaging.decode import read_picture
from sartor_core.imaging.formats import as_file
from sartor_core.inference.runner import Runner
from sartor_core.limits import MAX_FILE_BYTES
from sartor_core.progress import Listener, remark, reporting_to, track
from sartor_training.hub.sources import Source
from sartor_training.pretrained import backbones
from sartor_training.pretrained.extractor import Extractor, extractor_for
from sartor_training.splits import Choices

_CHUNK = 32
# Stricter than `audit`, since a copy is labelled unseen.
_COPY_SIMILARITY, _COPY_DIFFERENCE = 0.8, 0.03  # of features; of thumbnails, over their contrast
_LEAST_PROBABILITY = 1e-3  # so that a few labels can overrule a model


class Photos:
    """One thread calls `read`. Others may use the rows of the photos that are `ready`."""

    def __init__(self, files: list[Path], model: Runner | None) -> None:
        self.files, self.model = files, model
        self.unreadable: dict[int, str] = {}
        self.features = np.zeros((len(files), 0), np.float32)
        self.model_logits = np.zeros((len(files), len(model.card.labels) if model else 0), "f")
        self._keys = np.zeros(len(files), np.uint32)
        self._thumbnails = np.zeros((len(files), *groups.THUMBNAIL), np.uint8)
        self._is_ready = np.zeros(len(files), bool)
        self._extractor: Extractor | None = None
        self._deep_range = image_files.deep_range_of(files)

    @property
    def ready(self) -> Integers:
        return np.flatnonzero(self._is_ready)

    def read(self, backbone: Source, first: Iterable[int]) -> None:
        """As `train` does, so each finds the other's features in the cache."""
        for_photos = Choices(side=backbones.side_for(backbone), needs_colour=True).for_photos
        preprocessing = replace(for_photos, deep_range=self._deep_range)
        shuffled = np.random.default_rng(0).permutation(len(self.files)).tolist()
        order = list(dict.fromkeys([*first, *shuffled]))
        with track("Reading the photos", len(order)) as show:
            for start in range(0, len(order), _CHUNK):
                chunk = {str(self.files[at]): at for at in order[start : start + _CHUNK]}
                part = ImageFiles(Path(), [Entry(self.files[at], "") for at in chunk.values()])
                with reporting_to(Listener()):
                    examples = image_files.read(part, preprocessing, for_photos, True, True)
                for name, fault in examples.unreadable.items():
                    self.unreadable[chunk[name]] = fault
                    remark(f"Skipped {name}: {fault}")
                if examples:
                    self._add([chunk[name] for name in examples.image_names], examples, backbone)
                show(start + len(chunk))
        if not len(self.ready):
            raise BadInput("none of the photos can be read")

    def copies_of(self, photo: int, among: Integers) -> list[int]:
        """The same picture again, perhaps resized or saved anew."""
        features, own = self.features[among], self._thumbnails[photo].astype(np.float32)
        lengths = np.sqrt(np.einsum("ij,ij->i", features, features)).clip(min=1e-12)
        alike = among[
            features @ unit_length(self.features[[photo]])[0] > _COPY_SIMILARITY * lengths
        ]
        differences = np.sqrt(np.square(self._thumbnails[alike] - own).mean(axis=(1, 2, 3)))
        is_copy = differences < _COPY_DIFFERENCE * own.std(axis=(0, 1)).mean()
        is_copy |= self._keys[alike] == self._keys[photo]
        return [at for at in alike[is_copy].tolist() if at != photo]

    def grouped(self, chosen: Integers, labels: Integers) -> Examples:
        """Their features, in groups, so that no photo is judged by its own copy."""
        features, thumbnails = self.features[chosen], self._thumbnails[chosen]
        examples = Examples("", features, labels, file_keys=self._keys[chosen])
        copies = groups.copies(replace(examples, thumbnails=thumbnails))
        return replace(examples, groups=groups.joined([copies, groups.shots(features, labels)]))

    def as_jpeg(self, photo: int, side: int) -> bytes:
        """Upright and small, in a format that every browser shows."""
        content = read_at_most(self.files[photo], MAX_FILE_BYTES)
        image = read_picture(content, side, deep_range=self._deep_range).in_colour
        image.thumbnail((side, side))
        return as_file(image, "JPEG")

    def _add(self, chosen: list[int], examples: Examples, backbone: Source) -> None:
        self._extractor = self._extractor or extractor_for(backbone, examples)
        with reporting_to(Listener()):
            features = self._extractor.features(examples)
        if not self.features.size:
            self.features = np.zeros((len(self.files), features.shape[1]), np.float32)
        self.features[chosen], self._keys[chosen] = features, examples.keys()
        if examples.thumbnails is not None:
            self._thumbnails[chosen] = examples.thumbnails
        if self.model:
            contents = [read_at_most(self.files[at], MAX_FILE_BYTES) for at in chosen]
            probabilities = self.model.run_files(contents).probabilities
            self.model_logits[chosen] = np.log(probabilities + _LEAST_PROBABILITY)
        self._is_ready[chosen] = True
