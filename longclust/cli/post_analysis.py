"""Options for labelling the clusters and for the analyses that follow the fit."""

import click

from longclust.cli.options import (
    Flag,
    MultiOption,
    NamesOption,
    Option,
    create_help_section,
    parse_pairs,
    parse_text_or_pairs,
)

RESAMPLE_COUNT_TYPE = click.IntRange(1, 100_000)

_label_options = create_help_section(
    "Labels",
    NamesOption("--names A,B,C", "A name for each cluster, after any --order."),
    NamesOption(
        "--order 2,0,1", "The clusters in a new order; or rising or falling, by their mean level."
    ),
    Option("--number-from N", "The number of the first cluster.", int),
    MultiOption(
        "--label NAME=TITLE",
        "The axis title of a variable or of time. Repeat it for several.",
        parse_pairs,
        name="axes",
    ),
)

_validation_options = create_help_section(
    "Checking the clusters",
    Option(
        "--stability N",
        "Repeat the fit on N bootstrap resamples, such as 100.",
        RESAMPLE_COUNT_TYPE,
    ),
    Option(
        "--bootstrap-test N",
        "Test each k against k - 1 on N simulated studies, such as 99.",
        RESAMPLE_COUNT_TYPE,
    ),
)

_comparison_options = create_help_section(
    "Comparing the clusters",
    NamesOption(
        "--covariate COLUMN", "Compare the clusters on this baseline column.", name="covariates"
    ),
    NamesOption("--outcome COLUMN", "Compare the clusters on this later outcome.", name="outcomes"),
    NamesOption("--outcome-adjust COLUMN", "Adjust the outcomes for this column."),
    NamesOption(
        "--categorical COLUMN", "Take this covariate's or outcome's numbers as categories."
    ),
    Option(
        "--reference CLUSTER",
        "The cluster that the others are compared with. Default: the largest.",
    ),
    MultiOption(
        "--against COLUMN=LEVEL", "A categorical covariate's reference level.", parse_pairs
    ),
    MultiOption(
        "--per COLUMN=N",
        "The change in a covariate that its odds ratio is for, as age=10; or sd.",
        parse_text_or_pairs,
    ),
    Option("--scale KIND", "For outcomes: difference, ratio or odds_ratio."),
)

_event_options = create_help_section(
    "Survival",
    NamesOption(
        "--event TIME,STATUS",
        "The columns of an event's time and status: 0 if censored, else 1, 2, ... by cause.",
    ),
    Option("--entry COLUMN", "The time of a delayed entry."),
    NamesOption("--event-adjust COLUMN", "A covariate of the hazard."),
    NamesOption("--event-names A,B", "A name for each status that is an event, in order."),
    NamesOption("--censored STATUS", "The statuses that mean censoring."),
    Flag("--terminal/--no-terminal", "Whether the event ends the visits, as death does."),
    Flag("--same-clock", "The event and the visits share a unit and origin."),
    Option(
        "--landmark TIME",
        "Assign clusters from the visits up to this time, and follow subjects from then.",
        float,
    ),
)

POST_ANALYSIS_OPTIONS = _comparison_options + _event_options + _validation_options + _label_options
