"""`gcompute check`."""

from itertools import count, islice

import pytest

from gcompute import DeviceError, Tensor
from gcompute.apps import selftest
from gcompute.apps.cli import check, main


@pytest.fixture
def few_cases(monkeypatch):
    cases = list(islice(selftest.cases(), 3))
    monkeypatch.setattr(selftest, "cases", lambda: cases)


def test_a_sound_device_passes_every_case(capfd):
    assert main(["check", "--seconds", "3000"]) == 0
    report = capfd.readouterr().out
    assert f"{len(list(selftest.cases()))} right, 0 wrong, 0 failed" in report
    assert "a small network" in report and "storage_buffers=" in report
    assert max(map(len, report.splitlines())) <= 80


@pytest.mark.parametrize("factor", [-1, float("nan")])
def test_wrong_results_are_reported(few_cases, monkeypatch, capfd, factor):
    numpy = Tensor.numpy
    monkeypatch.setattr(Tensor, "numpy", lambda tensor: numpy(tensor) * factor)
    assert main(["check"]) == 1
    assert capfd.readouterr().out.count("WRONG") == 3


def test_an_error_is_reported_and_the_rest_still_run(few_cases, capfd):
    def fail(device):
        raise DeviceError("the device ran out of memory")

    selftest.cases().insert(0, selftest.Case("large", "float32", fail))
    assert main(["check"]) == 1
    report = capfd.readouterr().out
    assert "DeviceError: the device ran out of memory" in report and "3 right, 0 wrong, 1 failed" in report


def test_a_slow_device_stops_after_a_minute(few_cases, monkeypatch, capfd):
    monkeypatch.setattr(check, "time", type("Clock", (), {"monotonic": count(0, 40).__next__}))
    assert main(["check"]) == 0
    assert "before the last 1 tests" in capfd.readouterr().out
