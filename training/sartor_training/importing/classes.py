"""Names a foreign model's classes: as its file does, and then as the user does."""

from sartor_core.arrays import Floats, Pixels
from sartor_core.datasets.matching import folded
from sartor_core.errors import BadInput, BadModel
from sartor_core.text import quoted
from sartor_training.importing import outputs, wrapping
from sartor_training.importing.choices import Choices
from sartor_training.importing.foreign import Foreign


def own_names(
    original: Foreign, choices: Choices, images: Pixels, scores: Floats
) -> list[str] | None:
    """The names under which the best scores agree with the model's own label output."""
    count, best = scores.shape[1], scores.argmax(axis=1).tolist()
    if not original.labeller:
        declared = original.declared or []
        return _told_apart(declared) if len(declared) == count else None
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


def renamed(given: list[str] | None, own: list[str], file_names_classes: bool) -> list[str]:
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
    if len(labels) != len(own):
        raise BadInput(f"the model has {len(own):,} classes, but --labels names {len(labels):,}")
    if not all(labels):
        raise BadInput(f"--labels gives no name for class {labels.index('')}")
    labels = _told_apart(labels)
    if file_names_classes and _moves_a_name(labels, own):
        raise BadInput(f"--labels contradicts the model, whose classes are {quoted(own, 300)}")
    return labels


def _told_apart(names: list[str]) -> list[str]:
    """ImageNet has two classes called crane."""
    return [name if names.index(name) == at else f"{name} ({at})" for at, name in enumerate(names)]


def _moves_a_name(labels: list[str], own: list[str]) -> bool:
    if all(map(str.isdecimal, own)):  # which may be counted anew, but not shuffled
        return labels != own and set(labels) == set(own)
    new, old = list(map(folded, labels)), list(map(folded, own))
    return any(name in new and name != label for name, label in zip(old, new, strict=True))
