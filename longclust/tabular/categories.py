"""Matching labels to a list of categories."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

NO_WORDS = {"no", "n", "false", "f", "negative", "neg", "absent", "nein", "non", "nee", "não"}
YES_WORDS = {"yes", "y", "true", "t", "positive", "pos", "present"}
YES_WORDS |= {"ja", "oui", "si", "sí", "sì", "sim"}


def match_categories(labels: Sequence[str], categories: Sequence[str]) -> NDArray[np.intp]:
    """The index of each label among `categories`, or -1 if it is not one of them.

    An exact match comes first, then one without regard to case. If the categories include a yes
    and a no, their synonyms match too, such as "Y" and "true"; if there is no other, so do 1 and 0.
    """
    folded = [category.strip().casefold() for category in categories]
    indices: dict[str, int] = {}
    has_no_and_yes = bool(NO_WORDS.intersection(folded) and YES_WORDS.intersection(folded))
    is_binary = len(folded) == 2 and has_no_and_yes
    for synonyms, digit in ((NO_WORDS, "0"), (YES_WORDS, "1")):
        listed = [index for index, name in enumerate(folded) if name in synonyms]
        if has_no_and_yes and len(listed) == 1:
            indices |= dict.fromkeys([*synonyms, digit] if is_binary else synonyms, listed[0])
    indices |= {name: index for index, name in enumerate(folded) if folded.count(name) == 1}
    exact = {category: index for index, category in enumerate(categories)}
    matched = [exact.get(label, indices.get(label.strip().casefold(), -1)) for label in labels]
    return np.array(matched, np.intp)
