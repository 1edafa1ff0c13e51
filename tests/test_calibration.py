"""Calibration, on a software driver that poses as an unknown GPU. Its clock is simulated."""

import importlib
import itertools
import re
import warnings
from dataclasses import replace

import numpy as np
import pytest

import gcompute as gc
from gcompute import Conv, Device, UnsupportedError, reference
from gcompute.apps import cli
from gcompute.backends import parse_device
from gcompute.core import disk_cache
from gcompute.kernels import templates
from gcompute.kernels.figures import Figures
from gcompute.kernels.profile import Profile
from gcompute.runtime.calibration import calibrating, probes, stored
from gcompute.runtime.calibration.measuring import Bench
from gcompute.runtime.calibration.record import Record
from gcompute.runtime.compile import profile_for
from gcompute.runtime.program import Program
from tests import harness
from tests.harness import values
from tools import described

VULKAN = next((name for name in harness.BACKENDS if name.startswith("vulkan")), None)
on_vulkan = pytest.mark.parametrize("backend", [VULKAN] if VULKAN else [])


class Clock:
    """Times a program by its operations, without running it: at 10 GFLOP/s, unless its variant is `slowed`."""

    def __init__(self):
        self.speed, self.slowed, self.noise, self.times = 1e10, {}, itertools.repeat(1), []

    def __call__(self, program):
        dispatches = [command for stage in program.stages for command in stage.commands]
        work = sum(op.flops + op.nbytes for op in program.ops)
        if "iterations" in dispatches[0].pipeline.shader.source and program.stages[0].variant == "custom":
            iterations = np.frombuffer(dispatches[0].parameters, np.int32)[1]
            work = max(dispatches[0].groups[0] / 8, 1) * iterations * 64 * 1500
        factor = next((by for name, by in self.slowed.items() if program.stages[0].variant.startswith(name)), 1)
        self.times.append((1e-5 * len(dispatches) + factor * work / self.speed) * next(self.noise))
        return [self.times[-1]]


@pytest.fixture
def clock(monkeypatch, own_cache):
    monkeypatch.delenv("GCOMPUTE_DISABLE")
    clock = Clock()
    monkeypatch.setattr(Program, "time", lambda program: clock(program))
    return clock


@pytest.fixture
def unknown_gpu(backend):
    """Opens one, as a new process would."""
    opened = []

    def open_one():
        opened.append(device := Device(*parse_device(backend)))
        device.info = replace(device.info, name="Acme G1", kind="integrated")
        return device

    yield open_one
    for device in opened:
        device.close()


def convolved(device, variant=None):
    """The variant of a 3x3 convolution, whose result is right."""
    x, w, conv = values((1, 32, 40, 40)), values((64, 32, 3, 3)), Conv()
    out = conv.configure(device.tensor(x), w, padding=1, variant=variant)
    conv.run()
    assert reference.matches(out.numpy(), reference.conv(x, w, padding=1))
    return conv.variant


def is_measured(device):
    return profile_for(device, []).cost_model != Figures.built_in(device.info).cost_model


def test_figures_are_measured_once_and_kept(clock, unknown_gpu):
    first = unknown_gpu()
    assert not clock.times, "opening a device costs nothing"
    variant, count = convolved(first), len(clock.times)
    second = unknown_gpu()
    assert convolved(second) == variant and len(clock.times) == count and is_measured(second)
    assert vars(second.figures[second.info]) == vars(first.figures[first.info])
    assert not first.figures[first.info].faulty and first.allocated_bytes == 0

    second.info = replace(second.info, driver="a newer one")
    profile_for(second, [])
    assert len(clock.times) == 2 * count


@on_vulkan
@pytest.mark.parametrize("quick", ["tiled", "uniform", "direct"])
def test_the_quickest_family_is_chosen(clock, unknown_gpu, quick):
    clock.slowed = {family: 20 for family in probes.FAMILIES if family != quick}
    assert convolved(unknown_gpu()).startswith(quick)


@on_vulkan
@pytest.mark.parametrize(("slowed", "variant"), [("subgroup", "tree_128"), ("tree", "subgroup")])
def test_an_emulated_feature_loses_on_time(clock, unknown_gpu, slowed, variant):
    clock.slowed, device, total = {slowed: 5}, unknown_gpu(), gc.Reduce()
    total.configure(device.tensor(values((300, 4000))), "sum", 1)
    assert total.variant == variant and "subgroup" in total.variants


@on_vulkan
def test_probes_are_short_on_a_raspberry_pi_and_its_budget_is_small(clock, unknown_gpu):
    clock.speed = 1e9
    limit = profile_for(unknown_gpu(), []).max_submit_cost
    assert max(clock.times) < 0.05 and sum(clock.times) < 1.5
    assert 0.02 < limit / clock.speed < 0.2


def spoil(monkeypatch, pattern, replacement):
    render = templates.render
    monkeypatch.setattr(templates, "render", lambda *arguments: re.sub(pattern, replacement, render(*arguments)))


@on_vulkan
@pytest.mark.parametrize(
    ("pattern", "replacement", "faulty", "variant"),
    [
        (r"subgroupBroadcast\(held0, 3u\)", "held0", "subgroups", "subgroup_1x8"),
        (r"subgroupAdd\(total\)", "total", "subgroups", "subgroup_1x8"),
        (r"w \* x0\.y;", "w * x0.x;", "tiled", "tiled_64x64"),
        (r"w \* x0\.y;", "no GLSL;", "tiled", "tiled_32x32"),
    ],
)
def test_what_is_wrong_is_turned_off(clock, unknown_gpu, monkeypatch, pattern, replacement, faulty, variant):
    spoil(monkeypatch, pattern, replacement)
    clock.slowed = {family: 20 for family in probes.FAMILIES if not variant.startswith(family)}
    with pytest.warns(RuntimeWarning, match=f"wrong results with: {faulty}\\. .*bug report") as caught:
        assert not convolved(unknown_gpu()).startswith(variant.partition("_")[0])
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"), pytest.raises(UnsupportedError, match=variant):
        convolved(unknown_gpu(), variant)


@on_vulkan
def test_groups_that_miss_each_other_s_sums_are_kept_apart(clock, unknown_gpu, monkeypatch):
    spoil(monkeypatch, "other = first_item;", "other = first_item + 1;")
    clock.slowed, device = {family: 20 for family in probes.FAMILIES if family != "tiled"}, unknown_gpu()
    device.info = replace(device.info, kind="discrete", cores=64)
    with pytest.warns(RuntimeWarning, match="wrong results with: split-K\\."):
        assert convolved(device).startswith("tiled")
    assert not profile_for(device, []).splits_across_groups


def test_wrong_texel_buffers_are_not_used(clock, unknown_gpu, monkeypatch):
    spoil(monkeypatch, r"texelFetch\(w_data, i\)", "texelFetch(w_data, 0)")
    with pytest.warns(RuntimeWarning, match="texel_buffers"):
        convolved(device := unknown_gpu())
    assert not profile_for(device, []).limits.texel_buffers


@on_vulkan
def test_a_fault_stays_off_when_calibration_cannot_finish(clock, unknown_gpu, monkeypatch):
    spoil(monkeypatch, r"texelFetch\(w_data, i\)", "texelFetch(w_data, 0)")
    clock.noise = itertools.repeat(0)
    with pytest.warns(RuntimeWarning, match="texel_buffers"):
        assert not profile_for(unknown_gpu(), []).limits.texel_buffers


@on_vulkan
def test_wrong_plain_kernels_are_reported(clock, unknown_gpu, monkeypatch):
    spoil(monkeypatch, r"w1 \* x0\.y", "w1")
    with pytest.warns(RuntimeWarning, match="direct.*Other results may be wrong"):
        profile_for(unknown_gpu(), [])
    assert "direct" in stored.load(unknown_gpu().info)[0].faulty


@on_vulkan
def test_noisy_figures_do_not_stick(clock, unknown_gpu):
    clock.noise = (3 * 0.99**turn * 1.7 ** (turn * 7 % 23) for turn in itertools.count())
    noisy = profile_for(device := unknown_gpu(), []).max_submit_cost
    assert not stored.load(device.info)[0].is_steady
    clock.noise = itertools.repeat(0.01)
    assert profile_for(unknown_gpu(), []).max_submit_cost > 2 * noisy
    clock.times.clear()
    assert is_measured(unknown_gpu()) and not clock.times


@on_vulkan
@pytest.mark.parametrize("reading", [0, np.nan])
def test_a_broken_clock_leaves_the_built_in_figures(clock, unknown_gpu, reading):
    clock.noise = itertools.repeat(reading)
    assert not is_measured(device := unknown_gpu()) and stored.load(device.info)[1] is None


@on_vulkan
@pytest.mark.parametrize("entry", [None, b"[]", b'{"figures": {}}'])
def test_a_damaged_entry_is_measured_again(clock, unknown_gpu, own_cache, entry):
    expected = profile_for(device := unknown_gpu(), []).cost_model
    if entry:
        disk_cache.remember("calibration", stored._key(device.info), entry)
    else:
        for path in (own_cache / "calibration").iterdir():
            path.write_bytes(path.read_bytes()[:-9])
    clock.times.clear()
    assert profile_for(unknown_gpu(), []).cost_model == expected and clock.times


@pytest.mark.parametrize("obstacle", ["no cache", "disabled", "software"])
def test_built_in_figures(clock, unknown_gpu, own_cache, monkeypatch, obstacle):
    device = unknown_gpu()
    if obstacle == "no cache":
        own_cache.parent.write_text("a file, where the folder should be")
    elif obstacle == "disabled":
        monkeypatch.setenv("GCOMPUTE_DISABLE", "matrices, calibration")
    else:
        device.info = replace(device.info, kind="software")
    convolved(device)
    assert not is_measured(device) and not clock.times


def test_real_probes_give_figures_within_the_least_limits(backend):
    with Device(*parse_device(backend), limits="minimum") as device:
        figures = calibrating.measure(device, replace(device.info, kind="integrated"), record := Record())
    assert not record.faulty and all(timing.best for timing in record.timings.values())
    assert figures.cost_model.slowdowns.keys() >= {"direct", "broadcast", "uniform"} and figures.busy_threads >= 128


@pytest.mark.parametrize("gpu", described.GPUS)
def test_every_probe_is_one_dispatch_at_any_size_on_described_gpus(gpu):
    profile = Profile.of(described.GPUS[gpu])
    found = {probe.name: probe for probe in (*probes.first(profile), *probes.second(profile))}
    assert ("matrix" in found) == bool(profile.limits.matrix_shapes) and "direct" in found
    for probe in found.values():
        smallest, largest = (probe.lowered(probe.problem(n), profile) for n in (probe.smallest, probe.largest or 3))
        assert {launch.key() for launch in smallest.launches} == {launch.key() for launch in largest.launches}
        assert len(largest.launches) == 1 or probe.name == "dispatches", probe.name
        assert sum(largest.memory.arena_sizes) <= 200 << 20


def test_the_command(clock, backend, capfd, monkeypatch):
    monkeypatch.setattr(Bench, "_passes", lambda bench, probe, profile: probe.name != "tiled")
    assert cli.main(["calibrate", "--device", backend]) == 1
    said = " ".join(capfd.readouterr().out.split())
    assert re.search(r"bandwidth \| [\d.]+ GB/s.*\| uniform \| \d.*56x56 \| \w+_\d", said)
    assert "wrong results with: tiled" in said and "| tiled |" not in said


@on_vulkan
def test_a_disabled_feature_is_not_asked_about(backend, monkeypatch):
    adapters = importlib.import_module("gcompute.backends.vulkan.adapters")
    for question in ("_matrix_limits", "_subgroup_limits"):
        monkeypatch.setattr(adapters, question, lambda *arguments: pytest.fail("the driver was asked"))
    monkeypatch.setenv("GCOMPUTE_DISABLE", "matrices,subgroups,calibration")
    with Device(*parse_device(backend)) as device:
        assert not device.info.limits.subgroup_size and not device.info.limits.matrix_shapes
        convolved(device)


def test_an_unknown_name_is_refused(backend, monkeypatch):
    monkeypatch.setenv("GCOMPUTE_DISABLE", "matrix")
    with pytest.raises(ValueError, match=r"GCOMPUTE_DISABLE must list some of matrices, .*got 'matrix'"):
        Device(*parse_device(backend))
