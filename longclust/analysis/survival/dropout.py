"""Refitting a mixture whose groups drop out at different rates.

Events that end the visits make dropout depend on the group. A mixture that ignores this has biased
means, and a misclassification correction that is based on it overcorrects.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from longclust.analysis.groups import MIN_LABEL_AGREEMENT, MatchedClassifier
from longclust.data.blocks import Study
from longclust.data.design import Design
from longclust.data.events import get_last_visit_times
from longclust.models.clusters import MixtureFit
from longclust.models.mixing import FreeShares, LogitShares
from longclust.optimization.em import fit_by_em
from longclust.results.assignment import encode_trajectories

MAX_EM_ITER, EM_TOL = 50, 1e-5


def adjust_for_dropout(classifier: MatchedClassifier, data: xr.DataArray) -> MatchedClassifier:
    """Continue the fit with the time of the last visit as one more predictor of membership.

    Only the trajectory model is kept, so that this time does not enter any subject's assignment.
    """
    result, last_times = classifier.result, get_last_visit_times(data)
    fit = result.models[result.k]
    assert isinstance(fit, MixtureFit)
    mixing = fit.mixture.mixing
    if fit.mixture.hazards or not np.ptp(last_times):
        return classifier
    if isinstance(mixing, FreeShares):
        mixing = LogitShares.from_shares(Design(), mixing.shares)
    assert isinstance(mixing, LogitShares)
    layout = fit.layout
    chunks = encode_trajectories(data, result.options, layout.encoder, layout.wild_cell_detector)
    z_scores = (last_times - last_times.mean()) / last_times.std()
    predictors = np.column_stack([mixing.design.build_matrix(data), z_scores])
    columns = {**chunks.all_subjects.columns, "predictors": predictors}
    chunks = replace(chunks, all_subjects=chunks.all_subjects._replace(columns=columns))
    mixing = replace(mixing, coefficients=np.pad(mixing.coefficients, ((0, 0), (0, 1))))
    initial = replace(fit.mixture, mixing=mixing)
    extended_fit = fit_by_em(initial, Study(layout, chunks), max_iterations=MAX_EM_ITER, tol=EM_TOL)
    fit = replace(fit, mixture=replace(fit.mixture, trajectory=extended_fit.mixture.trajectory))
    result = replace(result, models={**result.models, result.k: fit}, parameter_covariances={})
    adjusted = replace(classifier, result=result)
    agreement = np.mean(adjusted.predict_labels(data) == classifier.predict_labels(data))
    return adjusted if agreement >= MIN_LABEL_AGREEMENT else classifier
