"""Run an ONNX model on pictures, folders, videos or arrays; with no input, time a random one."""

import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Any

from gcompute.apps.arrays import ARRAY_SUFFIXES
from gcompute.apps.batch import cluster
from gcompute.apps.batch.checkpoint import stamp
from gcompute.apps.batch.inputs import Todo, count_items, frame_count, items_of, suffix_of
from gcompute.apps.batch.paths import Paths
from gcompute.apps.batch.placement import connected
from gcompute.apps.batch.worker import Job, Result, Results, Worker
from gcompute.apps.batch.writer import ResultWriter
from gcompute.apps.cli import inspection
from gcompute.apps.cli import options as shared
from gcompute.apps.cli.progress import Bars
from gcompute.apps.vision.pipeline import Pipeline
from gcompute.core.errors import require
from gcompute.core.tables import printable
from gcompute.models.model import Model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="an .onnx file")
    parser.add_argument(
        "inputs", nargs="*", metavar="input", help="pictures, videos, folders, .npy files, or .npz with inputs by name"
    )
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        help="a .csv, .jsonl, .npy or .npz file, a picture, a video, or a folder for a file each; may be repeated",
    )
    parser.add_argument(
        "--batch", type=shared.positive, help="pictures a run; default: the model's, or 1 if it takes any"
    )
    parser.add_argument("--every", type=shared.positive, default=1, metavar="N", help="take each Nth frame of a video")
    parser.add_argument("--restart", action="store_true", help="do not go on from a run that was stopped")
    parser.add_argument(
        "--ray", nargs="?", const="", metavar="ADDRESS", help="use every device of a Ray cluster, or of this machine"
    )
    parser.add_argument("--profile", action="store_true", help="time each layer")
    parser.add_argument("--check", action="store_true", help="name the first layer that departs from ONNX Runtime")
    shared.add_model_arguments(parser)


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
        for line in result.summary:
            print(printable(line))

    def __str__(self) -> str:
        seconds = time.perf_counter() - self._start
        skipped = f"; {self.failed} skipped" if self.failed else ""
        return f"{self.done} done in {seconds:.1f} s, {self.done / seconds:.4g} a second{skipped}."


def _job(options: Namespace, paths: Paths) -> Job:
    inspects = options.profile or options.check
    if not options.inputs and not paths.is_single:
        raise ValueError("a table or folder of results, and --ray, need inputs: give pictures, videos or folders")
    if inspects and not paths.is_single:
        raise ValueError("--profile and --check take one picture or array, and no table or folder for --output")
    wants = paths.wants | {"inputs"} if inspects else paths.wants
    return Job(shared.preprocessing(options), shared.postprocessing(options), wants, options.batch, options.every)


def _settings(options: Namespace, job: Job) -> dict[str, Any]:
    """All that the results depend on, but for the inputs."""
    made_by = {"model": stamp(options.model), "dtype": options.dtype, "wants": sorted(job.wants)}
    return {name: value for name, value in asdict(job).items() if name != "batch"} | made_by


def _model_options(options: Namespace) -> dict[str, Any]:
    return {"device": options.device, "dtype": options.dtype, "fallback": options.fallback}


def _results(options: Namespace, source: Any, job: Job, model: Model | None, todos: list[Todo]) -> Results:
    if model is None:
        yield from cluster.results(source, _model_options(options), job, todos, _say)
    elif options.inputs:
        yield from Worker(model, job).results(items_of(todos, job.every, job.preprocessing.levels))
    else:
        yield inspection.timed_at_random(model, options.size)


def main(options: Namespace) -> int:
    require("onnx", "onnx")
    from gcompute.onnx.importer import import_network
    from gcompute.onnx.loading import load

    source = load(options.model)
    paths = Paths(options.inputs, options.output, is_batch=options.ray is not None)
    paths.refuse_overwriting_inputs([*source.files, *filter(None, [options.labels])])
    job, writer, model = _job(options, paths), ResultWriter(paths), None

    with closing(Bars()) as bars, ExitStack() as undo:
        if options.ray is None:
            model = Model(source, **_model_options(options), progress=bars.compiling)
            undo.enter_context(model.device)
        if any(suffix_of(path) not in ARRAY_SUFFIXES for path in paths.files):
            # Options that cannot suit the model are refused before any work.
            network = model.network if model else import_network(source, narrows=True)
            Pipeline(network, job.preprocessing, job.postprocessing).preprocessor.batch_size(job.batch)
        if paths.passed_over:
            kinds = (f"{count} {suffix or 'with no suffix'}" for suffix, count in paths.passed_over.most_common())
            _say(f"Passing over files of other kinds: {', '.join(kinds)}.")
        if model:
            model.require()
            print(model.device.info, file=sys.stdout if paths.is_single else sys.stderr)
        else:
            undo.enter_context(connected(options.ray))
        tally = _Tally()
        try:
            with writer.resuming(_settings(options, job), options.restart, _say) as left:
                if len(left) < len(paths.files) or any(left.values()):
                    _say(f"Going on from an earlier run: {len(left)} of {len(paths.files)} files are left.")
                todos = [Todo(path, frame_count(path), done) for path, done in left.items()]
                if not paths.is_single:
                    bars.expect(count_items(todos, job.every))
                with closing(_results(options, source, job, model, todos)) as results:
                    for result in results:
                        if not result.error:
                            writer.add(result)
                        elif paths.is_single:
                            raise ValueError(result.error)
                        tally.add(result)
                        bars.advance()
        except KeyboardInterrupt:
            advice = " The same command goes on from here." if options.output else ""
            _say(f"Stopped: {tally}{advice}")
            raise
        if model and options.profile:
            inspection.profile(model, result.inputs)
        if model and options.check:
            return inspection.check(model, result.inputs, options)
    if not paths.is_single:
        _say(str(tally))
    return int(tally.failed > 0)
