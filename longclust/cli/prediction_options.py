"""The options of `predict` that ask for risks or curves instead of clusters."""

from longclust.cli.options import (
    Option,
    create_help_section,
    parse_number_list,
    parse_number_or_list,
)

PREDICTION_OPTIONS = create_help_section(
    "Risks and forecasts",
    Option(
        "--horizon TIMES",
        "Give the risk of the event by these times, as in 5,10, with 95% intervals.",
        parse_number_or_list,
    ),
    Option(
        "--times TIMES",
        "Give each subject's fitted curve or forecast at these times, with 95% intervals.",
        parse_number_list,
    ),
)
