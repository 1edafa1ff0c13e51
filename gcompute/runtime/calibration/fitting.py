"""Turns the probes' timings into a device's figures."""

from collections.abc import Iterable
from dataclasses import replace

from gcompute.backends.info import DeviceInfo
from gcompute.kernels.cost_model import CostModel, Work
from gcompute.kernels.figures import Figures
from gcompute.kernels.profile import Profile
from gcompute.runtime.calibration import problems
from gcompute.runtime.calibration.probes import FAMILIES, Probe
from gcompute.runtime.calibration.problems import GROUP, ITERATIONS, REPEATS
from gcompute.runtime.calibration.record import Record

_SUBMIT_SECONDS = 0.1  # a fifth of the shortest watchdog
_CLEAR_GAIN = 1.15  # that texel buffers need, as they are judged on one kernel and used by all


def _seconds(record: Record, name: str) -> float:
    """Less what a submit of nothing takes."""
    seconds = record.timings[name].seconds
    return max(seconds - record.timings["submit"].seconds, seconds / 4)


def _rate(record: Record, name: str) -> float:
    """Of whatever the probe's size counts; 0 if it was not timed."""
    return record.timings[name].size / _seconds(record, name) if name in record.timings else 0


def prefers_fetches(record: Record) -> bool:
    return _rate(record, "direct, fetched") > _CLEAR_GAIN * _rate(record, "direct")


def _timed_as(record: Record, family: str) -> str:
    """The direct kernels are timed with both ways of loading."""
    return "direct, fetched" if family == "direct" and prefers_fetches(record) else family


def family_speeds(record: Record) -> dict[str, float]:
    """The operations a second of each family of convolution kernels that was timed."""
    rates = {family: _rate(record, _timed_as(record, family)) for family in FAMILIES}
    operations = sum(op.flops for op in problems.conv(1).graph.ops)
    return {family: rate * operations for family, rate in rates.items() if rate}


def figures(info: DeviceInfo, record: Record, probes: Iterable[Probe], profile: Profile) -> Figures:
    """`probes` were run with the `profile`."""
    # How many groups run at once, by Little's law. A core's arithmetic takes two, and waiting for memory many more.
    computing = max(_rate(record, "arithmetic") * ITERATIONS / _rate(record, "one group"), 1)
    waiting = _rate(record, "chase") * ITERATIONS / _rate(record, "latency")
    model = _cost_model(record, info.cores or max(round(computing / 2), 1))
    slowdowns = {}
    for probe in probes:
        name = _timed_as(record, probe.name)
        if probe.name in (*FAMILIES, "pooling") and name in record.timings:
            *_, launch = probe.lowered(probe.problem(record.timings[name].size), profile).launches
            slowdowns[probe.name] = _slowdown(model, launch.variant.work(launch.op, profile), _seconds(record, name))

    # Work counts operations, plus four for each byte moved.
    operations = family_speeds(record)["direct"]
    limit = int(_SUBMIT_SECONDS * min(operations, 4 * model.cores * model.memory_bytes_a_second))
    return Figures(
        replace(model, slowdowns=slowdowns),
        busy_threads=round(GROUP * max(2 * computing, waiting)),
        max_dispatch_cost=limit,
        max_submit_cost=limit,
        fetches=profile.fetches,
        fast_subgroups=_rate(record, "subgroup sums") > _rate(record, "tree sums"),
        fast_dots=_rate(record, "dots") > _rate(record, "bytes"),
        faulty=frozenset(record.faulty),
    )


def _cost_model(record: Record, cores: int) -> CostModel:
    def texels_a_second(name: str, kind: str) -> float:
        return _rate(record, name) * GROUP * ITERATIONS * REPEATS[kind]

    multiply_adds = 4 * texels_a_second("arithmetic", "arithmetic")
    return CostModel(
        cores,
        dispatch_seconds=1 / _rate(record, "dispatches"),
        iteration_seconds=1 / _rate(record, "latency"),
        load_cost=multiply_adds / texels_a_second("near loads", "loads"),
        shared_load_cost=multiply_adds / texels_a_second("shared loads", "shared"),
        multiply_adds_a_second=multiply_adds / cores,
        matrix_multiply_adds_a_second=6 * multiply_adds / cores,  # the family's slowdown makes this right
        cached_bytes_a_second=16 * texels_a_second("cached loads", "loads") / cores,
        memory_bytes_a_second=2048 * _rate(record, "copy") / cores,
    )


def _slowdown(model: CostModel, work: Work, seconds: float) -> float:
    """The one that makes the model's estimate come true. Too good a time is put down to caches."""
    slowdown = 1.0
    for _ in range(12):
        slowdown *= seconds / replace(model, slowdowns={work.family: slowdown}).seconds(work)
    return max(slowdown, 0.05)
