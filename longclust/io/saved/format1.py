"""Conversion of format 1 files, which hold only normal models, to the current classes."""

from typing import Any

import numpy as np
import xarray as xr

from longclust.io.saved.archive import ArchiveReader, HeaderEntry
from longclust.io.saved.disclosure import PartialModelMapping
from longclust.io.saved.json_values import from_json
from longclust.io.saved.labelled_arrays import read_dataset
from longclust.io.saved.parts import create_part, read_data_array, read_numbers
from longclust.models.assignment import (
    FIXED_ASSIGNMENT,
    HARD_ASSIGNMENT,
    SOFT_ASSIGNMENT,
    FuzzyAssignment,
)
from longclust.models.clusters import MixtureFit
from longclust.models.covariance import CovarianceStructure
from longclust.models.gaussian.covariance import Correlation, Covariance
from longclust.models.gaussian.means import Means
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.gaussian.parameters import FreeParameters
from longclust.models.mixing import EqualShares, FreeShares
from longclust.models.mixture import Mixture
from longclust.results.result import Result

_ASSIGNMENTS = {"given": FIXED_ASSIGNMENT, "nearest": HARD_ASSIGNMENT, "posterior": SOFT_ASSIGNMENT}


def read_format1(reader: ArchiveReader) -> Result:
    header = reader.header
    dataset = read_dataset(reader, header["tables"])
    shares = dataset["sizes"] / dataset["sizes"].sum("cluster")
    dataset["shares"] = shares.where(dataset["cluster"] < dataset["k"])
    data = header["data"] and read_data_array(reader, header["data"])
    models: Any = {entry["k"]: _read_model(reader, entry, dataset) for entry in header["models"]}
    if data is None:
        models = PartialModelMapping(tuple(dataset["k"].values.tolist()), models)
    options = {name: from_json(value) for name, value in header["options"].items()}
    return Result(
        k=header["k"],
        recommended_k=header["recommended_k"],
        descriptive_k=header["descriptive_k"],
        dataset=dataset,
        data=data,
        models=models,
        options=create_part("Options", options),
        notes=tuple(header["notes"]),
        cluster_names={int(k): tuple(names) for k, names in header["names"].items()},
        finding=_infer_finding(header, dataset.sizes["k"]),
    )


def _infer_finding(header: HeaderEntry, n_ks: int) -> str:
    if n_ks == 1 or header["options"]["criterion"] not in ("auto", "evidence", "bic", "icl"):
        return "unclear"
    # Format 1 records the finding only in a note. Its files are frozen, so matching text is safe.
    lacks_evidence = any(x.startswith("No evidence of distinct groups") for x in header["notes"])
    return "one" if lacks_evidence or header["recommended_k"] == 1 else "groups"


def _read_model(reader: ArchiveReader, entry: HeaderEntry, dataset: xr.Dataset) -> Any:
    def read_fields(name: str) -> dict[str, Any]:
        return {
            field: read_numbers(reader, value) if _is_array_entry(value) else from_json(value)
            for field, value in entry[name].items()
        }

    k = entry["k"]
    sizes = dataset["sizes"].sel(k=k).values[:k].astype(float)
    layout_fields, estimates = map(read_fields, ("layout", "fit"))
    layout_fields["log_shift"] = layout_fields.pop("bend")
    layout_fields["kept"] = layout_fields["kept"].astype(np.int64)
    layout = create_part("Layout", layout_fields)
    if entry["kind"] == "centres":
        return create_part("Centres", {"layout": layout, "sizes": sizes, **estimates})
    assignment_rule = entry["rule"]
    settings, covariance_fields = map(read_fields, ("plan", "covariance"))
    structure = CovarianceStructure(covariance_fields["structure"], covariance_fields["variance"])
    basis = create_part("Basis", read_fields("basis"))
    free_keys = ("covariance", "across", "scales", "tails", "term_price")
    outcome = NormalOutcome(
        layout=layout,
        means=Means(basis, estimates["coefficients"], estimates["terms"], (0,) * k),
        covariance=Covariance(
            (Correlation(structure, estimates["theta"], layout.grid),),
            np.array([estimates["variance"]]),
            np.linalg.inv(np.linalg.cholesky(estimates["variables"])),
        ),
        scales=estimates["scales"],
        inverse_df=estimates["tails"],
        free_parameters=FreeParameters(*(settings[key] for key in free_keys)),
        outlier_threshold=settings.get("reach", np.inf),
    )
    bandwidth = settings["bandwidth"] if assignment_rule == "kernel_fuzzy" else None
    fuzzy_assignment = FuzzyAssignment(settings["fuzzifier"], bandwidth)
    assignment = _ASSIGNMENTS.get(assignment_rule, fuzzy_assignment)
    mixing = FreeShares(estimates["shares"]) if assignment_rule == "posterior" else EqualShares(k)
    log_likelihood = float(dataset["log_likelihood"].sel(k=k))
    return MixtureFit(Mixture(outcome, mixing), assignment, log_likelihood, sizes, 0, True)  # type: ignore[arg-type]


def _is_array_entry(value: Any) -> bool:
    return isinstance(value, dict) and ("shape" in value or "array" in value)
