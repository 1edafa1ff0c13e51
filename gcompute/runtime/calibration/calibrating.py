"""When a device is measured, and what is done with the outcome."""

import warnings
from dataclasses import replace

from gcompute.backends.info import DeviceInfo
from gcompute.backends.switches import disabled
from gcompute.core import DeviceError
from gcompute.kernels.figures import Figures
from gcompute.kernels.profile import Profile
from gcompute.runtime.calibration import fitting, probes, stored
from gcompute.runtime.calibration.halves import flushes_halves
from gcompute.runtime.calibration.measuring import Bench
from gcompute.runtime.calibration.record import Record
from gcompute.runtime.device import Device


def figures_of(device: Device) -> Figures | None:
    """Its measured figures; or None, for the built-in ones."""
    info = device.info
    if info.is_software:
        return None
    with device.backend.active():
        if info not in device.figures:
            device.figures[info] = None if "calibration" in disabled() else _stored_or_measured(device)
        return device.figures[info]


def _stored_or_measured(device: Device) -> Figures | None:
    """Timings that were noisy serve one process. The next adds its own to them, until the best agree."""
    record, figures = stored.load(device.info)
    if (figures and record.is_steady) or not stored.is_writable():
        return figures
    known = set(record.faulty)
    try:
        figures = measure(device, device.info, record)
        stored.save(device.info, record, figures)
    except DeviceError:  # it is out of memory or lost, which the caller's own work will report if it matters
        figures = _without_faults(figures or Figures.built_in(device.info), record)
    if found := record.faulty - known:
        warnings.warn(fault_report(device.info, found), RuntimeWarning, stacklevel=2)
    return figures


def _without_faults(figures: Figures, record: Record) -> Figures:
    """The `direct` kernels stay on even if they are wrong, as there is nothing plainer to fall back on."""
    return replace(figures, faulty=frozenset(record.faulty - {"direct"}))


def fault_report(info: DeviceInfo, faulty: set[str]) -> str:
    outcome = "Other results may be wrong too" if "direct" in faulty else "gcompute has turned that off"
    return (
        f"{info} gave wrong results with: {', '.join(sorted(faulty))}. {outcome}. "
        "Please file a bug report with the output of `gcompute check`."
    )


def measure(device: Device, info: DeviceInfo, record: Record) -> Figures:
    """Run the probes, with the kernels that `info` would get, and add to the record."""
    with device.backend.active():
        bench, flushes = Bench(device, record), flushes_halves(device)
        guesses = _without_faults(Figures.built_in(info), record)
        first = list(probes.first(profile := Profile.of(info, flushes, guesses)))
        had_fetches = fitting.prefers_fetches(record)
        bench.run(first, profile)
        _require_times(record)

        if fitting.prefers_fetches(record) != had_fetches:  # an earlier attempt's kernels loaded the other way
            record.keep([probe.name for probe in first])
        guesses = replace(guesses, fetches=fitting.prefers_fetches(record))
        second = list(probes.second(profile := Profile.of(info, flushes, guesses)))
        bench.run(second, profile)
        record.keep([probe.name for probe in first + second if probe.suspect not in record.faulty])
        _require_times(record)
        if "direct" in record.faulty:  # so there is no time to go by
            return _without_faults(guesses, record)
        return fitting.figures(info, record, first + second, profile)


def _require_times(record: Record) -> None:
    if not all(timing.best for timing in record.timings.values()):
        raise DeviceError("the device's clock gives no times, so it cannot be calibrated")
