"""`gcompute run` on folders, videos and several files."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing

from gcompute.apps.batch import cluster
from gcompute.apps.batch.checkpoint import stamp
from gcompute.apps.batch.inputs import Listing, Todo, count_items, items_of, list_files
from gcompute.apps.batch.placement import connected
from gcompute.apps.batch.worker import Job, Result, Results, Worker
from gcompute.apps.batch.writer import Keeper
from gcompute.apps.cli import options as shared
from gcompute.apps.cli.progress import Bars, bars
from gcompute.core.errors import require
from gcompute.core.tables import printable


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


class _Tally:
    """Tells the user of each result."""

    def __init__(self) -> None:
        self.done, self.failed, self._start = 0, 0, time.perf_counter()
        self._notes = {""}

    def add(self, result: Result) -> None:
        for note in result.notes:
            if note not in self._notes:
                self._notes.add(note)
                _say(note)
        if result.error:
            self.failed += 1
            _say(f"skipped: {result.error}")
            return
        self.done += 1
        if result.summary:
            print(printable(f"{result.name}: {result.summary}"))

    def __str__(self) -> str:
        seconds = time.perf_counter() - self._start
        skipped = f"; {self.failed} skipped" * bool(self.failed)
        return f"{self.done} done in {seconds:.1f} s, {self.done / seconds:.4g} a second{skipped}."


def _listing(options: Namespace) -> Listing:
    listing = list_files(options.inputs, leaving_out=options.output)
    if listing.passed_over:
        kinds = ", ".join(
            f"{count} {suffix or 'with no suffix'}" for suffix, count in listing.passed_over.most_common()
        )
        _say(f"Passing over files of other kinds: {kinds}.")
    return listing


def _runner(options: Namespace, job: Job, shown: Bars, undo: ExitStack) -> Callable[[list[Todo]], Results]:
    if options.ray is None:
        model = shared.model(options, shown.compiling)
        undo.enter_context(model.device)
        _say(str(model.device.info))
        return lambda todos: Worker(model, job).results(items_of(todos))

    require("onnx", "onnx")
    from gcompute.onnx.loading import load

    source = load(options.model)
    undo.enter_context(connected(options.ray))
    return lambda todos: cluster.results(source, shared.model_options(options), job, todos, _say)


def main(options: Namespace) -> int:
    if not options.inputs:
        raise ValueError("a table or folder of results, and --ray, need inputs: give pictures, videos or folders")
    if options.profile or options.check:
        raise ValueError("--profile and --check take one picture or array, and no table or folder for --output")
    files = _listing(options).files
    keeper = Keeper(options.output, options.inputs, files)
    job = Job(shared.preprocessing(options), shared.asked(options), keeper.wants, options.batch)
    settings = repr((stamp(options.model), options.dtype, job.preprocessing, job.asked, sorted(job.wants)))

    with bars() as shown, ExitStack() as undo:
        run = _runner(options, job, shown, undo)
        tally = _Tally()
        try:
            with keeper.keeping(settings, options.restart):
                todos = keeper.left()
                if len(todos) < len(files) or any(todo.done for todo in todos):
                    _say(f"Going on from an earlier run: {len(todos)} of {len(files)} files are left.")
                shown.expect(sum(map(count_items, todos)))
                with closing(run(todos)) as results:
                    for result in results:
                        if not result.error:
                            keeper.add(result)
                        tally.add(result)
                        shown.advance()
        except KeyboardInterrupt:
            _say(f"Stopped: {tally}" + " The same command goes on from here." * bool(options.output))
            raise
    _say(str(tally))
    return int(tally.failed > 0)
