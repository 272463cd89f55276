"""`train --from`: the flags that would train an earlier model again."""

from typing import Any, cast

from sartor_core.errors import BadInput
from sartor_core.model.card import Card
from sartor_core.text import quoted
from sartor_training.commands.flags import CHOICES, Flags, applies
from sartor_training.models import PRETRAINED

_SETTINGS = ("features", "target", "width", "seed", "epochs", "lr", "batch_size")
_CHOOSE_BACKBONES = {"prefer", "backbone"}


def with_flags_of(card: Card, given: Flags) -> Flags:
    """The user's own flags come first. With another kind of model, only the rule is kept."""
    kept: dict[str, Any] = {}
    if (rule := card.rule) and rule.guarded is not None:
        kept["recall"] = {card.labels[rule.guarded]: rule.recall}
    if rule and rule.answer_accuracy:
        kept["answer_accuracy"] = rule.answer_accuracy
    model = given.get("model", PRETRAINED if given.keys() & _CHOOSE_BACKBONES else card.model)
    if model == card.model and model in CHOICES["model"]:  # and not imported
        found = _settings(card, given)
        kept |= {name: value for name, value in found.items() if applies(name, model)}
    return cast(Flags, kept | given)


def _settings(card: Card, given: Flags) -> dict[str, Any]:
    recipe, scaling = card.recipe, card.preprocessing.scaling
    found = {"model": card.model, "recipe": recipe["name"], "colour": card.channels > 1}
    found |= {name: recipe[name] for name in _SETTINGS if name in recipe and "recipe" not in given}
    if scaling:
        found["framing"] = "subject" if len(scaling.resize or ()) == 1 else "full"
    elif card.preprocessing.framing in CHOICES["framing"]:
        found["framing"] = card.preprocessing.framing
    if card.preprocessing.transposed:
        found["transposed"] = True
    if given.keys() & _CHOOSE_BACKBONES:
        return found
    if recipe.get("prefer"):
        return found | ({} if "resize" in given else {"prefer": recipe["prefer"]})
    if card.model == PRETRAINED:
        if not recipe["source"].startswith("hf:"):
            raise BadInput(
                f"its backbone was the folder {quoted(recipe['source'])}; give --backbone"
            )
        found["backbone"] = f"{recipe['source']}@{recipe['revision']}"
    return found | ({"resize": card.height} if card.height == card.width else {})
