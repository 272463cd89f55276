"""Which names stand for a split."""

import re
from collections.abc import Collection

from sartor_core.datasets.examples import Split

SPLIT_WORDS: dict[Split, list[str]] = {
    "train": ["train", "training"],
    "validation": ["val", "valid", "validation", "dev"],
    "test": ["test", "testing", "t10k", "eval", "evaluation", "holdout"],
}
_SPLITS = {word: split for split, words in SPLIT_WORDS.items() for word in words}
_FILLER = r"images?|imgs?|photos|data(?:set)?|set|files|list|labels?|split|annotations|\d+"
_NAME = re.compile(rf"(?:.*[-_. ])??({'|'.join(_SPLITS)})(?:[-_. ]?(?:{_FILLER}))*")


def split_named(name: str) -> Split | None:
    """Such as `train`, `seg_test` and `Validation Images`."""
    found = _NAME.fullmatch(name.strip().lower())
    return _SPLITS[found[1]] if found else None


def split_of_folder(name: str, siblings: Collection[str], has_subfolders: bool) -> Split | None:
    """Between `bus` and `tram`, `train` is a class; so is `valid` beside `invalid`."""
    splits = set(filter(None, map(split_named, siblings)))
    is_plain_test = name.lower() in ("test", "testing")
    is_split = has_subfolders or is_plain_test or len(splits) > 1 or len(siblings) == 1
    return split_named(name) if is_split else None
