"""Notes on poorly determined hazards in a joint model."""

from functools import partial

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block, Study
from longclust.messages import format_option, select_wording
from longclust.models.clusters import MixtureFit
from longclust.models.mixture import Mixture

MIN_EVENTS = 5  # per cluster and cause


def build_hazard_notes(fit: MixtureFit, study: Study) -> list[str]:
    """The notes count clusters instead of naming them, because clusters can be renumbered."""
    hazards = fit.mixture.hazards
    if hazards is None:
        return []
    notes = []
    event_counts = study.sum_over_blocks(partial(_count_expected_events, fit.mixture))
    for cause, counts in zip(hazards.causes, event_counts, strict=True):
        events = f"events of cause {cause}" if len(hazards.causes) > 1 else "events"
        if n_without_events := int((counts < 0.5).sum()):
            notes.append(
                f"{n_without_events} cluster(s) have no {events}. Their hazard is held just above "
                "0 by a weak prior, so its size, and any ratio with it, means only 'very small'."
            )
        if n_sparse := int(((counts >= 0.5) & (counts < MIN_EVENTS - 0.5)).sum()):
            notes.append(
                f"{n_sparse} cluster(s) have fewer than {MIN_EVENTS} {events}, which is too few to "
                "estimate the size or the shape of their hazard."
            )
    if any(estimate.on_bound for estimate in hazards.list_estimates()):
        option = format_option("proportional", True)
        option = select_wording(python=f"Event(..., {option})", command_line=option)
        notes.append(
            "A Weibull shape is at the end of its range: a cluster's events all come at one time, "
            f"or its hazard is far flatter than the others'. Try {option}, or "
            f"{format_option('hazard', 'piecewise')}."
        )
    return notes


def _count_expected_events(mixture: Mixture, block: Block) -> Floats:
    """Shape (cause, cluster)."""
    causes = 1 + np.arange(len(block.layout.encoder.causes))[:, None]
    event_weights = (block.chunk.columns["event"][:, 2] == causes) * block.weights
    return event_weights @ mixture.e_step(block).memberships.responsibilities.T
