"""Fast parsing of a text file's ids that preserves their spelling, so that 007 is not 7."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longclust.tabular.cells import parse_integer_lines


def choose_id_dtype(sample_ids: list[str]) -> str:
    """A bytes dtype of a multiple of 8 bytes, at least 5 longer than any of `sample_ids`."""
    return f"S{8 * ((max(len(name.encode()) for name in sample_ids) + 4) // 8 + 1)}"


def has_plain_integer_ids(content: bytes, sample_ids: list[str], delimiter: str) -> bool:
    """Whether `sample_ids` are integers, and no field after a `delimiter` is like 07 or +7."""
    pattern = rf'{re.escape(delimiter)}[ \t"]*+(?:\+|-0|0\d)'.encode()
    are_integers = parse_integer_lines("\n".join(sample_ids)) is not None
    return are_integers and not re.search(pattern, content)


def decode_ids(fields: NDArray[np.bytes_]) -> Any:
    """Fixed-width `fields` as a Categorical, or None if one may have been truncated.

    Comparing 64-bit words, and decoding only the distinct fields, reads five million rows that are
    sorted by time in 1.6 s, against 2.8 s with a string for every row.
    """
    words = np.ascontiguousarray(fields).view("<u8").reshape(len(fields), -1)
    is_new_run = np.logical_or.reduce([word[1:] != word[:-1] for word in words.T])
    run_starts = np.flatnonzero(np.append(True, is_new_run))
    words = words.take(run_starts, axis=0)
    if (words[:, -1] >> 56).any():
        return None
    codes = pd.factorize(words[:, 0])[0]
    for word in filter(np.any, words.T[1:]):
        word_codes, unique_words = pd.factorize(word)
        codes = pd.factorize(codes * len(unique_words) + word_codes)[0]
    row_by_code = np.empty(codes.max() + 1, dtype=np.intp)
    row_by_code[codes] = run_starts
    unique_fields = fields[row_by_code]
    characters = unique_fields.view(np.uint8).reshape(len(unique_fields), -1)
    up_to_first_nul = np.arange(characters.shape[1]) <= np.char.str_len(unique_fields)[:, None]
    levels = pd.Index(characters[up_to_first_nul][:-1].tobytes().decode().split("\0"), dtype=object)
    if len(levels) != len(unique_fields):
        return None
    row_codes = np.repeat(codes.astype(np.int32), np.diff(run_starts, append=len(fields)))
    column = pd.Categorical.from_codes(row_codes, levels, validate=False)
    return column if (unique_fields != b"").all() else column.remove_categories("")
