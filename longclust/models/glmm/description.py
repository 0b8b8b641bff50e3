"""The `ModelSpec` of a GLMM, and its description in words."""

import numpy as np

from longclust._kernels.families.normal import STUDENT_DF
from longclust.models.covariance import CovarianceStructure
from longclust.models.glmm.families import NormalFamily, OrdinalFamily, TransformedFamily
from longclust.models.glmm.model import GLMMParameters
from longclust.models.specification import ModelSpec

COVARIANCE_PHRASES = {
    "shared": "",
    "diagonal": ", uncorrelated",
    "by_cluster": ", with a covariance for each cluster",
}


def build_specification(model: GLMMParameters) -> ModelSpec:
    spec, layout, basis = model.spec, model.layout, model.basis
    if basis.is_polynomial or max(spec.term_counts) <= 2:
        means = "polynomial"
    elif basis.is_piecewise:
        means = "piecewise"
    elif min(spec.term_counts) < len(basis.knots):
        means = "smooth_by_cluster"
    elif layout.has_irregular_times or len(basis.knots) < len(layout.times):
        means = "spline"
    else:
        means = "free"
    has_dispersions = spec.has_cluster_aux and any(family.n_time_aux for family in spec.families)
    if spec.has_cluster_scales and spec.state_size and spec.k > 1:
        scales = "separate" if has_dispersions else "random_effects"
    else:
        scales = "dispersion" if has_dispersions and spec.k > 1 else "equal"
    # A variable of another family has the defaults of the options that describe normal noise.
    noises = [x if isinstance(x, NormalFamily) else NormalFamily(0, 1) for x in spec.families]
    transformed = [x if isinstance(x, TransformedFamily) else None for x in spec.families]
    links = [family.link for family in spec.families if isinstance(family, OrdinalFamily)]
    return ModelSpec(
        families=tuple(family.name for family in spec.families),
        means=means,
        term_counts=spec.term_counts,
        structures=(CovarianceStructure(spec.random_effects.name),),
        between_variables="random_effects" if spec.state_size else "independent",
        residual_variances=tuple(x.residual_variance for x in noises),
        errors=tuple("t_noise" if x.is_student else "normal" for x in noises),
        scales=scales,
        log_shifts=tuple("estimate" if x.log_range else 0.0 for x in noises),
        link=links[0] if links else None,
        bounds=tuple(family.bounds for family in spec.families),
        rounding=tuple(x.rounding_step for x in noises),
        zero_degrees=tuple(x.n_time_aux - 1 if x.name == "zip" else 0 for x in spec.families),
        knots=layout.list_knots(basis.knots) if means in ("piecewise", "spline") else (),
        variable_term_counts=tuple(map(tuple, spec.term_table.tolist())) * bool(spec.term_limits),
        random_covariance=spec.random_covariance,
        transforms=tuple(x.transform if x else None for x in transformed),
        transform_nodes=tuple(x.nodes if x else None for x in transformed),
        has_latent_process=spec.has_common_process,
        groups=spec.groups,
        error_df=STUDENT_DF if any(x.is_student for x in noises) else np.inf,
    )


def describe_model(model: GLMMParameters) -> str:
    spec, specification = model.spec, build_specification(model)
    effects = spec.random_effects.description
    if spec.random_effects.is_shared:
        effects += " that the variables share"
    elif spec.state_size and spec.n_processes > 1:
        effects += " for each variable"
        if spec.random_covariance != "diagonal":
            effects += ", correlated between variables"
    if spec.n_static > 1:
        effects += COVARIANCE_PHRASES[spec.random_covariance]
    if specification.scales in ("random_effects", "separate"):
        effects += ", scaled by cluster"
    parts = list(dict.fromkeys(family.description for family in spec.families))
    if spec.has_common_process:
        parts.append("one latent process behind all variables")
    if spec.groups:
        parts.append("its own groups for each variable")
    parts += [_describe_means(specification), effects]
    if specification.scales in ("dispersion", "separate"):
        parts.append(f"a dispersion for each {'group' if spec.groups else 'cluster'}")
    return f"{', '.join(parts[:-1])}, and {parts[-1]}"


def _describe_means(spec: ModelSpec) -> str:
    if spec.means == "polynomial":
        by_variable = [x if len(set(x)) > 1 else x[:1] for x in spec.variable_degrees]
        texts = [", ".join(map(str, degrees)) for degrees in by_variable]
        return f"polynomial means of degree {' and '.join(texts)}"
    if spec.means == "piecewise":
        return f"linear means in {spec.terms - 1} pieces"
    if spec.means == "free":
        return "a mean at each visit"
    span = f"{min(spec.term_counts)} to " * (min(spec.term_counts) < spec.terms)
    return f"natural spline means of {span}{spec.terms} terms"
