"""Detecting a follow-up time and a status among outcomes, whose means censoring would bias."""

import re
from itertools import permutations

import pandas as pd

from longclust.errors import InputError
from longclust.messages import select_wording

MAX_STATUS_LEVELS = 5
_STATUS = re.compile(r"status|event|dead|death|died|deceased|alive|cens|fail|^fustat$|^delta$")
_TIME = re.compile(r"time|follow|surv")
# These denote a time only if the name's other words are the status's, as in "age_at_dementia".
_DURATION = re.compile(r"(day|week|month|year|yr)s?|age|fu|tte|os|pfs|dfs|rfs|stop|exit|duration")
_STOP_WORDS = re.compile(r"at|to|of|in|until|last|event|death|t|[\W_\d]")


def reject_censored_times(outcomes: pd.DataFrame) -> None:
    for time, status in permutations(outcomes, 2):
        if not _is_time_status_pair(time.casefold(), status.casefold()):
            continue
        times = outcomes[time].convert_dtypes()
        is_time = times.dtype.kind in "iuf" and times.min() >= 0
        if is_time and 1 < outcomes[status].nunique() <= MAX_STATUS_LEVELS < times.nunique():
            remedy = select_wording(
                python=f"lc.survival(result, lc.Event(time={time!r}, status={status!r}))",
                command_line="--event TIME,STATUS",
            )
            raise InputError(
                f"{time} and {status} look like a follow-up time and a status, and a mean of "
                f"censored times is biased. Use {remedy}. If they are unrelated, compare them one "
                "at a time."
            )


def _is_time_status_pair(time_name: str, status_name: str) -> bool:
    remainder = time_name.replace(status_name, "")
    if remainder == time_name and not _STATUS.search(status_name):
        return False
    for word in re.findall(r"[a-z]{2,}", status_name):
        remainder = remainder.replace(word, "")
    other_words = _STOP_WORDS.sub("", _DURATION.sub("", remainder))
    return bool(_TIME.search(time_name) or (_DURATION.search(time_name) and not other_words))
