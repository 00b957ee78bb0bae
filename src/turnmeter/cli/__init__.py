"""The `turnmeter` command.

`_run` takes records from each input, and `_output` passes them on once `_copies` has left one for each invocation.
`_groups` sums them, `_pricing` prices them, and a view in `_views` or `_table` prints them.
"""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence

from .._values.tokens import UsageError
from ..logs._reading import default_folders, existing_default_folders
from ._cache import default_folder
from ._groups import Groups
from ._input import Signals, Stopped, is_log
from ._options import parse_options
from ._output import Dates, Output
from ._pricing import Pricing, download_prices
from ._run import Run
from ._table import Table
from ._text import Progress, complain
from ._views import Csv, JsonLines, View

__all__ = ["main"]


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if argv is None:  # The process is the command's own.
        _collect_garbage_seldom()
    options = parse_options(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, warnings = logging.getLogger("turnmeter"), _Warnings()
    logger.addHandler(warnings)
    try:
        with Signals() as signals:
            return _run(options, signals)
    except Stopped as stop:
        return 128 + stop.signal
    except BrokenPipeError:
        _drop_output_that_cannot_be_written()
        return 141
    except (UsageError, ImportError, OSError) as error:
        complain(str(error))
        _drop_output_that_cannot_be_written()
        return 1
    finally:
        logger.removeHandler(warnings)


def _drop_output_that_cannot_be_written() -> None:
    """After a closed pipe or on a full disk, Python would try again as it exits, complain and change the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _collect_garbage_seldom() -> None:
    """Imports, the table of prices and the records all live to the end, so searching them for cycles is wasted."""
    gc.freeze()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _run(options: argparse.Namespace, signals: Signals) -> int:
    named_logs = set(filter(is_log, options.files))
    streams = [name for name in options.files if name not in named_logs]
    logs = [name for name in options.files if name in named_logs]
    if options.logs:
        logs += existing_default_folders()
    if options.online:
        download_prices()
    output = _output(options, streams, logs)
    run = Run(output, options.harness, options.resumed, options.state, signals)
    try:
        worked = [run.meter(name) for name in streams]
        if options.logs:
            looked_in = [*options.files, *map(str, default_folders())]
            cache = None if options.no_cache else default_folder()
            worked.append(run.read_logs(logs, options.since, looked_in, cache))
            output.advise_on_deleted_logs()
        elif logs:
            worked.append(run.read_logs(logs, options.since, looked_in=logs, cache=None))
    except Stopped:
        run.finish()
        raise
    run.finish()
    return 0 if all(worked) else 1


def _output(options: argparse.Namespace, streams: list[str], logs: list[str]) -> Output:
    pricing = Pricing(
        options.rates,
        apart=options.estimate,
        model=options.model,
        default_model=options.default_model,
        markup=options.markup,
    )
    is_live = len(streams) == 1 and not logs
    groups = None
    if options.by:
        groups = Groups(options.by, pricing, dearest_first=options.sort == "cost")
    shows_live_rows = is_live and groups is None and sys.stdout.isatty()  # Such rows are progress enough.
    progress = Progress(is_wanted=not shows_live_rows)
    dates = Dates(options.since, options.until)
    return Output(_view(options, pricing), groups, dates, progress, is_live=is_live, by_time=bool(logs))


def _view(options: argparse.Namespace, pricing: Pricing) -> View:
    if options.json:
        return JsonLines(pricing)
    if options.csv:
        return Csv(pricing)
    return Table(pricing)
