"""Filling in the fields that files of earlier releases lack, by their stored keys."""

from typing import Any

from longclust.analysis.survival.event_names import resolve_event_names
from longclust.models.clusters import MixtureFit

# Release 0.2.0 recorded why a k was recommended only in these notes, which are therefore frozen.
_BASIS_BY_NOTE_ENDING = {
    "was not offered.": "not_offered",
    "over another number of clusters is narrow.": "inconclusive",
    "of being in it.": "inconclusive",
    "as good: raise n_init.": "inconclusive",
}


def migrate_fields(tag: str, values: dict[str, Any]) -> dict[str, Any]:
    """The stored `values` of a part, as the present release would have written them."""
    if tag == "Options" and "screen" not in values and values.get("means") != "spline":
        return values | {"df": None}  # it was 4 by default, and applied only to splines
    if tag == "Result" and "tests_separation" not in values:
        model = values["models"][values["k"]]
        is_latent = isinstance(model, MixtureFit) and model.normal_outcome is None
        bases = [
            basis
            for ending, basis in _BASIS_BY_NOTE_ENDING.items()
            if any(note.endswith(ending) for note in values["notes"])
        ]
        return {"basis": bases[0] if bases else "", "tests_separation": not is_latent} | values
    if tag == "Survival" and "event_names" not in values:
        return values | {"event_names": resolve_event_names(values["event"], values["causes"])}
    return values
