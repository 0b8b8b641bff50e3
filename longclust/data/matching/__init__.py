"""Matching new data to a fitted model by label: variables, columns, visits and categories.

Every function that applies a model to data goes through `match_to_schema`.
"""

from longclust.data.matching.api import get_reading_options, match_to_schema
from longclust.data.matching.categories import UNSUPPORTED_COORDINATE, exclude_subjects
from longclust.data.matching.visits import get_grid_indices, reindex_to_grid

__all__ = [
    "UNSUPPORTED_COORDINATE",
    "exclude_subjects",
    "get_grid_indices",
    "get_reading_options",
    "match_to_schema",
    "reindex_to_grid",
]
