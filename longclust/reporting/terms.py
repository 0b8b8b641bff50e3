"""Readable names for a model's covariates and terms."""

import re
from collections.abc import Hashable, Iterable
from itertools import product

from longclust.data.design import Design, DesignCovariate, unwrap_categorical
from longclust.results.result import Result

TIMES = " \N{MULTIPLICATION SIGN} "
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def list_designs(result: Result) -> list[Design]:
    """The designs of the trajectories' covariates, then those of membership and of the hazard."""
    encoder = result.models[result.k].layout.encoder
    return [encoder.adjust, encoder.adjust_by_cluster, encoder.predictors, encoder.event_adjust]


def build_term_labels(designs: Iterable[Design]) -> dict[str, str]:
    """By column name, such as "race[2]:time": a label that gives the reference level."""
    labels = {}
    for term in (term for design in designs for term in design.terms):
        time_factor = [format_powers(f"time^{term.time_power}")] if term.time_power else []
        factors = product(*map(_list_contrasts, term.covariates))
        for name, contrasts in zip(term.column_names, factors, strict=True):
            labels[name] = TIMES.join([*contrasts, *time_factor])
    return labels


def format_powers(term: str) -> str:
    """Write the powers of time in `term` as superscripts."""
    term = re.sub(r"(?<=time)\^1\b", "", term)
    return re.sub(r"(?<=time)\^(\d+)", lambda match: match[1].translate(SUPERSCRIPTS), term)


def format_formula(formula: Hashable) -> str:
    """A term as the user wrote it, such as "C(race):time", in words."""
    factors = str(formula).split(":")
    return TIMES.join(format_powers(unwrap_categorical(factor.strip())) for factor in factors)


def _list_contrasts(covariate: DesignCovariate) -> list[str]:
    name, levels = covariate.name, covariate.levels
    return [f"{name}: {level} vs {levels[0]}" for level in levels[1:]] or [name]
