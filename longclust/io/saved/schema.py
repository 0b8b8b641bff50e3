"""The tags and keys under which the parts of a result are stored.

They belong to the file format, and never change. The keys of a part correspond to the fields of
its class by position, so classes and fields can be renamed or moved. A new field goes last, with a
default for the files that lack it.
"""

import dataclasses
from typing import Any, NamedTuple

from longclust._kernels.gaussian.covariance import TimeGrid
from longclust.analysis.groups import MatchedClassifier
from longclust.analysis.survival.result import Survival
from longclust.analysis.survival.risk import CoxHazards
from longclust.data.basis import Basis
from longclust.data.design import Design, DesignCovariate, DesignTerm
from longclust.data.encoding import ColumnEncoder
from longclust.data.events import Event
from longclust.data.layout import Layout
from longclust.data.wild_cell_detector import WildCellDetector
from longclust.inference.parameter_covariance import ParameterCovariance
from longclust.io.saved.disclosure import PartialModelMapping
from longclust.models.assignment import (
    FixedAssignment,
    FuzzyAssignment,
    HardAssignment,
    SoftAssignment,
)
from longclust.models.baselines import PiecewiseBaseline, WeibullBaseline
from longclust.models.clusters import MixtureFit
from longclust.models.covariance import CovarianceStructure
from longclust.models.event import HazardModel
from longclust.models.gaussian.covariance import Correlation, Covariance
from longclust.models.gaussian.effects import CovariateEffects
from longclust.models.gaussian.means import Means
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.gaussian.parameters import FreeParameters
from longclust.models.glmm.families.beta import BetaFamily
from longclust.models.glmm.families.counts import (
    NegativeBinomialFamily,
    PoissonFamily,
    ZeroInflatedFamily,
)
from longclust.models.glmm.families.normal import NormalFamily
from longclust.models.glmm.families.ordinal import OrdinalFamily
from longclust.models.glmm.families.transformed import TransformedFamily
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.glmm.random_effects import RandomEffectsSpec
from longclust.models.glmm.spec import GLMMSpec
from longclust.models.kmeans import KMeansModel
from longclust.models.mixing import EqualShares, FreeShares, LogitShares
from longclust.models.mixture import Mixture
from longclust.results.result import Result
from longclust.search.options import Options


class PartSchema(NamedTuple):
    """How one dataclass or named tuple is stored."""

    tag: str
    part_class: Any
    keys: str  # separated by spaces, in the order of the class's fields

    @property
    def field_names(self) -> dict[str, str]:
        """The field that each key is stored from and loaded into."""
        if dataclasses.is_dataclass(self.part_class):
            names = [field.name for field in dataclasses.fields(self.part_class) if field.init]
        else:
            names = list(self.part_class.__match_args__)
        return dict(zip(self.keys.split(), names, strict=True))


SCHEMAS = (
    # Results
    PartSchema(
        "Result",
        Result,
        "k recommended_k descriptive_k dataset data models options notes renamed finding "
        "uncertainties basis fit_notes tests_separation",
    ),
    PartSchema(
        "Options",
        Options,
        "method correlation residuals profile criterion init n_init random_state criteria variance "
        "means df degree errors scales m distance power centers standardize min_visits family link "
        "bounds exposure zero_degree adjust adjust_by_cluster predictors weights sampling_unit "
        "event residual_variance between_variables factors log_shift continuum noise_floor "
        "rounding screen knots time_origin time_transform random_covariance transform "
        "transform_nodes latent_process standard_errors group_counts missing_covariates",
    ),
    PartSchema("Released", PartialModelMapping, "ks models"),
    PartSchema("Uncertainty", ParameterCovariance, "covariance flat shares sandwich freedom"),
    PartSchema(
        "Survival",
        Survival,
        "curves hazard_ratios covariate_ratios tests subjects landmark start end names causes "
        "event method notes classifier design membership hazards descriptive event_names "
        "membership_covariance missing_covariates dropped",
    ),
    PartSchema("Classifier", MatchedClassifier, "result order"),
    PartSchema(
        "CoxHazards", CoxHazards, "knots baselines log_ratios effects covariance_factor freedom"
    ),
    # The coding of the data
    PartSchema(
        "Layout",
        Layout,
        "times own origin span centre scale kept loadings constant null log_shift coding screen "
        "time_transform",
    ),
    PartSchema(
        "Coding",
        ColumnEncoder,
        "adjust adjust_by_cluster predictors event_adjust exposure weights mean_weight "
        "sampling_unit event causes first_entry notes time_origin time_transform standard_errors",
    ),
    PartSchema("Design", Design, "terms varying origin centre whitening average time_transform"),
    PartSchema("Term", DesignTerm, "covariates power"),
    PartSchema("Covariate", DesignCovariate, "name levels"),
    PartSchema(
        "Event",
        Event,
        "time status entry adjust censored terminal hazard pieces proportional same_clock",
    ),
    PartSchema("Screen", WildCellDetector, "times medians limits"),
    PartSchema("Basis", Basis, "knots values polynomial piecewise"),
    PartSchema("Grid", TimeGrid, "times spacing null"),
    # Fitted clusters
    PartSchema(
        "Centres", KMeansModel, "layout centres sizes power variance limit median converged"
    ),
    PartSchema(
        "Fit", MixtureFit, "mixture assignment log_likelihood sizes iterations converged members"
    ),
    PartSchema("Mixture", Mixture, "trajectory mixing others"),
    PartSchema("Soft", SoftAssignment, ""),
    PartSchema("Hard", HardAssignment, ""),
    PartSchema("Known", FixedAssignment, "members"),
    PartSchema("Fuzzy", FuzzyAssignment, "fuzzifier bandwidth"),
    PartSchema("EqualShares", EqualShares, "k"),
    PartSchema("FreeShares", FreeShares, "shares"),
    PartSchema("LogitShares", LogitShares, "design coefficients"),
    PartSchema("Hazards", HazardModel, "baseline design causes proportional levels shapes effects"),
    PartSchema("Weibull", WeibullBaseline, "centre typical_shape start"),
    PartSchema("Piecewise", PiecewiseBaseline, "starts"),
    # The Gaussian backend
    PartSchema(
        "NormalOutcome",
        NormalOutcome,
        "layout means covariance scales inverse_df free reach widening effects",
    ),
    PartSchema("Means", Means, "basis coefficients terms degrees"),
    PartSchema("Covariance", Covariance, "correlations variances combinations noise_floor"),
    PartSchema("Correlation", Correlation, "structure theta grid"),
    PartSchema("Structure", CovarianceStructure, "name variance rank terms"),
    PartSchema("Free", FreeParameters, "covariance across scales df term_penalty sliding n_terms"),
    PartSchema("CovariateEffects", CovariateEffects, "by_cluster common"),
    # The GLMM backend
    PartSchema("LatentCurves", GLMMOutcome, "layout basis form vector shortfall"),
    PartSchema(
        "CurveForm",
        GLMMSpec,
        "families terms deviations n_by_cluster n_common own_shapes own_scales sweeps nodes "
        "random_covariance common_process term_limits groups",
    ),
    PartSchema("Deviations", RandomEffectsSpec, "effects serial skewed shared piecewise"),
    PartSchema(
        "NormalFamily",
        NormalFamily,
        "centre scale floor ceiling degree declared step reach student visit_times",
    ),
    PartSchema(
        "TransformedFamily",
        TransformedFamily,
        "centre scale floor ceiling degree declared step reach student visit_times transform nodes",
    ),
    PartSchema("BetaFamily", BetaFamily, "low high"),
    PartSchema("OrdinalFamily", OrdinalFamily, "levels link"),
    PartSchema("PoissonFamily", PoissonFamily, "least_exposure"),
    PartSchema("NegativeBinomialFamily", NegativeBinomialFamily, "least_exposure"),
    PartSchema("ZeroInflatedFamily", ZeroInflatedFamily, "least_exposure degree"),
)
SCHEMA_BY_TAG = {schema.tag: schema for schema in SCHEMAS}
SCHEMA_BY_CLASS = {schema.part_class: schema for schema in SCHEMAS}
