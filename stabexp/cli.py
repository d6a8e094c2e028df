"""The command line: arguments, one call to a workflow, and an exit status."""

import argparse
import atexit
import contextlib
import gc
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import partial
from typing import TypeVar

from stabexp._version import __version__
from stabexp.errors import InputError, RunError, StabilityWarning
from stabexp.workflows.command_options import (
    CommandOptions,
    InfluenceOptions,
    KeywordOptions,
    LearnerOption,
    MeasureOptions,
    ReadingOptions,
)

K = TypeVar("K", bound=KeywordOptions)

# The exit statuses.
_DONE = 0
_RUN_FAILED = 1
_BAD_INPUT = 2
_ABOVE_LIMIT = 3
_INTERRUPTED = 130

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

_LEARNER_HELP = (
    "ridge, logistic, lp, svm, sgd-convex, sgd-strongly-convex, sgd-nonconvex, ols, logit, "
    "package.module:Name or file.py:name (default: one that suits the target). "
    "measure takes several"
)


def _name_or_number(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


class _CollectLearners(argparse.Action):
    """Gives each --set to the --learner before it. One before any --learner goes to the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        parsed: argparse.Namespace,
        value: object,
        flag: str | None = None,
    ) -> None:
        text = str(value)
        learners: list[LearnerOption] = list(parsed.learners)  # the default must stay as it is
        latest = learners[-1]
        if self.dest == "set":
            learners[-1] = LearnerOption(latest.spec, (*latest.assignments, text))
        elif latest.spec is None:
            learners[-1] = LearnerOption(text, latest.assignments)
        else:
            learners.append(LearnerOption(text))
        parsed.learners = learners


def _add_learner_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the learner").add_argument
    add("--learner", metavar="SPEC", action=_CollectLearners, help=_LEARNER_HELP)
    add(
        "--set",
        metavar="NAME=VALUE",
        action=_CollectLearners,
        help="a setting of the learner before it",
    )
    parser.set_defaults(learners=[LearnerOption()])
    add(
        "--exact",
        action=argparse.BooleanOptionalAction,
        help="measure the minimiser of a linear model, or with --no-exact its solver as it runs",
    )
    add(
        "--norm",
        type=_name_or_number,
        default="auto",
        help="auto, a number q, rkhs, predictions or parameters",
    )


def _add_file_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the file").add_argument
    add_list = partial(add, action="extend", nargs="+")
    add(
        "--target",
        metavar="COL",
        action="append",
        help="the column to predict (LIBSVM: label); repeatable",
    )
    add("--id", metavar="COL", help="the column that names the rows")
    add_list("--drop", metavar="COL", help="columns to leave out")
    add_list("--categorical", metavar="COL", help="columns to read as categories")
    add_list("--missing", metavar="TEXT", help="further spellings of a missing value")
    add("--delimiter", metavar="CHAR", help="the character between cells")
    add("--decimal", metavar="CHAR", help="the decimal mark")
    add("--encoding", metavar="NAME", help="the text encoding")
    add("--header-line", metavar="N", type=int, help="the line of the column names; 0 if none")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read 01/02/03")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add(
        "--prepare",
        choices=("standardize", "encode", "none"),
        help="encode, scale and bound the columns; only encode them; or pass them on as read "
        "(default: standardize, but influence only encodes for ols and for outside learners)",
    )


def _add_run_flags(parser: argparse.ArgumentParser, out_help: str, *, out_required: bool) -> None:
    add = parser.add_argument_group("the run").add_argument
    add("--out", metavar="DIR", required=out_required, help=out_help)
    add("--overwrite", action="store_true", help="replace a finished result in DIR")
    add("--seed", metavar="N", type=int, default=0, help="default: 0")
    add(
        "--jobs",
        metavar="N",
        type=int,
        help="processes; -1 for all cores (default: up to 8, unless the run is short)",
    )
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--figures", metavar="NAME", nargs="*", help="draw only these; none if no name follows")
    add(
        "--fail-above",
        metavar="QUANTITY=VALUE",
        action="append",
        help="exit with status 3 if a learner is above this; repeatable",
    )
    add("--quiet", action="store_true", help="show no progress bar and no summary")


def _add_measure_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="a table (default: synthetic)")
    add = parser.add_argument_group("the study").add_argument
    add("--sizes", metavar="N", type=int, nargs="+", help="default: 100 200 400 800 1600")
    add("--trials", metavar="N", type=int, help="samples at each size (default: 200)")
    add("--pairs", metavar="N", type=int, help="neighbours of each sample (default: 1)")
    add("--delta", type=float, help="δ of the probability bounds (default: 0.05)")
    add("--a", type=float, help="a of the deformed gap (default: 2)")
    add("--loss", metavar="NAME", help="the loss of the gaps (default: the learner's own)")
    add("--pilot", metavar="N", type=int, help="fits that estimate the mean fit (default: 100)")
    add("--search", metavar="N", type=int, help="also search N pairs for the worst case")
    add("--perturbation", metavar="NAME", help="replace or remove (default: replace)")
    add(
        "--snapshots", metavar="N", type=int, help="also record the distance N times along training"
    )
    add("--holdout", metavar="SHARE", type=float, help="compare learners on this share of the rows")
    add("--cache", metavar="DIR", help="keep the fits here, and reuse those of earlier studies")
    add("--k", metavar="N", type=int, help="rows that each neighbour changes (default: 1)")
    add(
        "--quantities",
        metavar="NAME",
        nargs="+",
        help="also measure squared_distance, mean_loss_change or prediction_change",
    )
    _add_learner_flags(parser)
    _add_file_flags(parser)
    _add_run_flags(
        parser, "the result folder; an interrupted run resumes from it", out_required=True
    )


def _add_influence_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a CSV, TSV, xlsx, Parquet, Stata, ARFF or LIBSVM file"
    )
    add = parser.add_argument_group("the ranking").add_argument
    add("--perturbation", choices=("replace", "remove"), help="default: replace")
    add("--rows", metavar="N", type=int, help="rank only N rows, picked at random")
    add(
        "--draws",
        metavar="N",
        type=int,
        help="replacements of each row (default: 5 or more); 0 for the bootstrap alone",
    )
    add(
        "--bags",
        metavar="N",
        type=int,
        help="estimate removals from a forest with a pool of N bags (default: 2000 or more); "
        "0 refits it",
    )
    add("--threshold", metavar="P", type=float, help="the probability at which a label flips")
    add("--group", metavar="COL", help="remove and resample whole groups of this column")
    add(
        "--cluster",
        metavar="COL",
        help="cluster the standard errors and the bootstrap by this column; it is no feature "
        "unless --categorical names it too",
    )
    add("--weight", metavar="COL", help="the column of the rows' weights")
    add(
        "--flip",
        metavar="TERM",
        action="extend",
        nargs="+",
        help="find few rows whose removal flips this coefficient",
    )
    add(
        "--flip-goal",
        choices=("sign", "significance", "opposite"),
        help="change its sign, change its significance at the 5%% level, or make it significant "
        "with the opposite sign (default: sign)",
    )
    add(
        "--explain",
        metavar="ROW",
        action="extend",
        nargs="+",
        help="show which rows raise and lower the prediction for the row of this name",
    )
    add("--resamples", metavar="N", type=int, help="fits for the prediction spread (default: 100)")
    _add_learner_flags(parser)
    _add_file_flags(parser)
    _add_run_flags(parser, "the result folder (default: a new one here)", out_required=False)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="stabexp",
        description="Measure how stable a learning algorithm is.",
        epilog="Exit status: 0 done (a violated bound is a finding), 1 the run failed, "
        "2 bad input, 3 a value is above --fail-above, 130 interrupted. A limit that cannot be "
        "judged exits with 1 if fits failed, and otherwise with 2.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"stabexp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    measure = command("measure", "Measure stability across sample sizes, against the theory.")
    _add_measure_arguments(measure)
    influence = command("influence", "Rank the rows of a table by how far each moves the model.")
    _add_influence_arguments(influence)
    report = command("report", "Draw a result's figures and page again from its tables.")
    report.add_argument("folder", metavar="DIR")
    index = command("index", "Write DIR/index.html across the result folders in DIR.")
    index.add_argument("folder", metavar="DIR")
    return parser


def _keyword_options(kind: type[K], parsed: argparse.Namespace) -> K:
    """The flags that `kind` has fields for. One that this command lacks counts as left out."""
    return kind(**{field.name: getattr(parsed, field.name, None) for field in fields(kind)})


def _command_options(parsed: argparse.Namespace, words: list[str]) -> CommandOptions:
    workflow: MeasureOptions | InfluenceOptions
    if parsed.command == "measure":
        workflow = _keyword_options(MeasureOptions, parsed)
    else:
        workflow = _keyword_options(InfluenceOptions, parsed)
    return CommandOptions(
        workflow=workflow,
        command_line=shlex.join(["stabexp", *words]),
        file=parsed.file,
        reading=_keyword_options(ReadingOptions, parsed),
        prepare=parsed.prepare,
        learners=parsed.learners,
        exact=parsed.exact,
        norm=parsed.norm,
        out=parsed.out,
        overwrite=parsed.overwrite,
        seed=parsed.seed,
        jobs=parsed.jobs,
        scheduler=parsed.scheduler,
        figures=parsed.figures,
        fail_above=[] if parsed.fail_above is None else parsed.fail_above,
        quiet=parsed.quiet,
    )


def _run_command(parsed: argparse.Namespace, words: list[str]) -> list[str]:
    """Returns a line for each limit of --fail-above that is exceeded."""
    # These are imported late, so that --help is quick.
    from stabexp.data.options import as_flags
    from stabexp.workflows import commands

    with warnings.catch_warnings(), as_flags():
        warnings.simplefilter("ignore", StabilityWarning)  # the summary shows them
        if parsed.command == "index":
            commands.index(parsed.folder)
            return []
        if parsed.command == "report":
            commands.report(parsed.folder)
            return []
        return commands.run(_command_options(parsed, words))


@contextlib.contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """The libraries' imports and fonts make so many objects that the usual rate costs seconds."""
    atexit.register(gc.freeze)  # the process then ends without a last walk through all of them
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _print_error(message: object) -> None:
    print(f"stabexp: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a terminal without Greek letters must not crash a run
            stream.reconfigure(errors="backslashreplace")
    parsed = build_parser().parse_args(words)
    try:
        with _rare_garbage_collection():
            exceeded = _run_command(parsed, words)
    except InputError as error:
        _print_error(error)
        return _BAD_INPUT
    except RunError as error:
        _print_error(error)
        return _RUN_FAILED
    except SystemExit as error:
        _print_error(f"Your code called sys.exit({error.code!r}). Remove that.")
        return _RUN_FAILED
    except MemoryError:
        _print_error("Out of memory. Use smaller sizes or fewer jobs.")
        return _RUN_FAILED
    except KeyboardInterrupt:
        _print_error("Interrupted. Run the same command again to resume.")
        return _INTERRUPTED
    for line in exceeded:
        _print_error(line)
    return _ABOVE_LIMIT if exceeded else _DONE
