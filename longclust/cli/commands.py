"""The click commands, and the printing of their errors and warnings."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click

import longclust as lc
from longclust.cli.fitting import FITTING_OPTIONS, JOINT_MODEL_OPTIONS
from longclust.cli.messages import format_flag, print_message
from longclust.cli.options import Option, create_help_section
from longclust.cli.post_analysis import POST_ANALYSIS_OPTIONS
from longclust.cli.prediction_options import PREDICTION_OPTIONS
from longclust.cli.reading import READING_OPTIONS, read_trajectories
from longclust.cli.report_options import REPORT_OPTIONS
from longclust.errors import InputError
from longclust.messages import use_command_line_syntax
from longclust.progress import hide_bar, show_progress

PATH_TYPE = click.Path(path_type=Path, readable=False)


class SectionedCommand(click.Command):
    """Prints errors and warnings without tracebacks, and groups --help into sections."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (
                record := parameter.get_help_record(context)
            ):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def invoke(self, context: click.Context) -> Any:
        # Options that were not passed are omitted, so that the library's defaults apply.
        unset_values: tuple[Any, ...] = (None, (), [], {})
        context.params = {name: x for name, x in context.params.items() if x not in unset_values}
        printed_warnings: set[str] = set()

        def print_warning(message: Any, *_: Any, **__: Any) -> None:
            if str(message) not in printed_warnings:
                with hide_bar():
                    print_message(f"Warning: {message}", err=True)
            printed_warnings.add(str(message))

        if isinstance(sys.stdout, io.TextIOWrapper):  # an id may not fit the console's encoding
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with (
                warnings.catch_warnings(),
                use_command_line_syntax(partial(format_flag, self)),
                show_progress("", is_shown=False) if context.params.get("quiet") else nullcontext(),
            ):
                warnings.showwarning = print_warning
                return super().invoke(context)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException("Out of memory. Use fewer subjects or variables.") from None


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(lc.__version__, prog_name="longclust")
def main() -> None:
    """Find trajectory groups in repeated-measures studies.

    \b
    Start with:
      longclust demo
      longclust cluster trial.csv --subject id --time week --variable pain
    """
    # Garbage collection of the libraries' objects takes 0.5 s on import, and again at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _register_command(path_names: list[str], *options: click.Parameter) -> Callable:
    """A decorator that adds a command to `main`, with a path argument for each of `path_names`."""
    arguments = [click.Argument([name], type=PATH_TYPE) for name in path_names]
    return main.command(cls=SectionedCommand, params=[*arguments, *options])


def _create_output_options(default: str, help: str = "The directory for the results.") -> list:
    """--out, with this `default` and `help`, --overwrite and --quiet."""
    out_flags = ["--out", "-o"]
    return create_help_section(
        "Output",
        click.Option(out_flags, type=PATH_TYPE, default=default, show_default=True, help=help),
        click.Option(["--overwrite"], is_flag=True, help="Replace earlier results."),
        click.Option(["--quiet", "-q"], is_flag=True, help="Print only warnings and errors."),
    )


@_register_command(
    ["file"],
    *READING_OPTIONS,
    *FITTING_OPTIONS,
    *POST_ANALYSIS_OPTIONS,
    *JOINT_MODEL_OPTIONS,
    *REPORT_OPTIONS,
    *_create_output_options("longclust-results"),
)
def cluster(**options: Any) -> None:
    """Cluster a study, and write its tables, figures and report.

    FILE is a text, Excel, SPSS, Stata, SAS, R, Parquet or NetCDF file. The results are
    report.docx, report.html, analysis.py (which reproduces them), each table in tables/,
    assignments.csv, means.png, result.nc (with the subjects' data) and model.nc (without, for
    other sites). Repeat an option, or use commas, to name several columns.
    """
    from longclust.cli.workflows import run_cluster

    run_cluster(**options)


@_register_command(
    ["result"],
    Option("-k --k INTEGER", "Another number of clusters that RESULT holds.", int),
    *POST_ANALYSIS_OPTIONS,
    *REPORT_OPTIONS,
    *_create_output_options("longclust-report"),
)
def report(**options: Any) -> None:
    """Write up a saved result again, without fitting it again.

    RESULT is the result.nc of an earlier run. Use this to name the clusters once you have seen
    them, to show another k, or to compare the clusters.
    """
    from longclust.cli.workflows import run_report

    run_report(**options)


@_register_command(
    [],
    click.Argument(["results"], nargs=-1, required=True, metavar="[NAME=]RESULT..."),
    click.Option(["--out", "-o"], type=PATH_TYPE, help="Also write the table to this CSV file."),
    click.Option(["--overwrite"], is_flag=True, help="Replace that file."),
)
def compare(**options: Any) -> None:
    """Compare the fit of saved results, by model and number of clusters.

    Each RESULT is the result.nc of an earlier run, as in LCGA=lcga/result.nc GMM=gmm/result.nc.
    """
    from longclust.cli.workflows import run_compare

    run_compare(**options)


@_register_command(["file"], *READING_OPTIONS)
def describe(**options: Any) -> None:
    """Show what is read from FILE, visit by visit."""
    data = read_trajectories(**options)
    if isinstance(data, list):
        print_message(f"The first of {len(data)} imputations:\n")
        data = data[0]
    print_message(lc.describe(data))


@_register_command(
    ["model", "file"],
    *READING_OPTIONS,
    Option("-k --k INTEGER", "Another number of clusters that MODEL holds.", int),
    *PREDICTION_OPTIONS,
    *_create_output_options("predictions.csv", "The CSV file to write."),
)
def predict(**options: Any) -> None:
    """Assign new subjects to saved clusters, or give their risks or forecasts.

    MODEL is the model.nc or result.nc of an earlier run or, with --horizon, its survival.nc. FILE
    holds the new subjects, who may lack some visits. Its columns are taken to be named as in that
    run, unless you name them.
    """
    from longclust.cli.prediction import run_predict

    run_predict(**options)


@_register_command([], *_create_output_options("longclust-demo"))
def demo(out: Path, overwrite: bool, quiet: bool) -> None:
    """Cluster the life expectancy of 142 countries, as an example."""
    from longclust.cli.workflows import run_cluster

    read_options = lc.datasets.READ_OPTIONS["gapminder"]
    run_cluster(lc.datasets.path("gapminder"), out, overwrite, quiet, **read_options)
    usage = "longclust cluster FILE --subject COLUMN --time COLUMN --variable COLUMN"
    print_message(f"\nThese are Gapminder's data. For your own:\n  {usage}", quiet)
