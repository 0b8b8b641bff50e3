"""Values that have zero probability under their family."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Bools
from longclust.data.columns import get_numeric_column, raise_if_any
from longclust.models.glmm.families import Family


def check_values(data: xr.DataArray, families: Sequence[Family], exposure: str | None) -> None:
    """Raise an `InputError` for the first value of `data` outside its family's support."""
    for v, is_unsupported, advice in _find_unsupported_cells(data, families, exposure):
        if is_unsupported.any():
            is_unsupported = np.asarray(is_unsupported)
            subject, visit = np.argwhere(is_unsupported)[0]
            problem = f"{data['variable'].values[v]} is {float(data.data[subject, visit, v]):g}"
            raise_if_any(data, is_unsupported, problem, advice)


def find_unsupported_subjects(
    data: xr.DataArray, families: Sequence[Family], exposure: str | None
) -> Bools:
    """Return whether each subject has an unsupported value. The mask is lazy if `data` is."""
    masks = (mask for _, mask, _ in _find_unsupported_cells(data, families, exposure))
    return reduce(or_, masks).any(axis=1)


def _find_unsupported_cells(
    data: xr.DataArray, families: Sequence[Family], exposure: str | None
) -> Iterator[tuple[int, Bools, str]]:
    """Yield, for each constraint, the variable's index, the violating cells and the remedy."""
    for v, family in enumerate(families):
        values = data.data[..., v]
        is_unsupported, support = family.find_unsupported(values)
        advice = (
            f"The {family.name} family holds only {support}. Correct the value, make it missing, "
            "or choose another family."
        )
        yield v, is_unsupported, advice
        if family.takes_exposure and exposure is not None:
            advice = f"A count must be 0 while {exposure} is 0: correct one of the two."
            exposures = get_numeric_column(data, exposure, allow_time_varying=True)
            yield v, (values > 0) & (exposures == 0), advice
