"""A device's calibration on disk."""

import json
from dataclasses import asdict

from gcompute.backends.info import DeviceInfo
from gcompute.core import disk_cache
from gcompute.kernels import templates
from gcompute.kernels.cost_model import CostModel
from gcompute.kernels.figures import Figures
from gcompute.runtime.calibration.record import Record, Timing

_SECTION, _VERSION = "calibration", 1


def _key(info: DeviceInfo) -> str:
    facts = info.backend, info.name, info.driver, info.kind, info.cores, info.limits
    return f"{_VERSION} {templates.version()} {facts}"


def is_writable() -> bool:
    return disk_cache.remember(_SECTION, "writable", b"")


def save(info: DeviceInfo, record: Record, figures: Figures) -> bool:
    data = json.dumps(asdict(record) | {"figures": asdict(figures)}, default=sorted)
    return disk_cache.remember(_SECTION, _key(info), data.encode())


def load(info: DeviceInfo) -> tuple[Record, Figures | None]:
    """An empty record, if the entry is missing, damaged or from another version."""
    try:
        data = json.loads(disk_cache.recall(_SECTION, _key(info)) or "")
        fields = data["figures"]
        fields |= {"cost_model": CostModel(**fields["cost_model"]), "faulty": frozenset(fields["faulty"])}
        timings = {name: Timing(**timing) for name, timing in data["timings"].items()}
        return Record(timings, set(data["faulty"])), Figures(**fields)
    except (ValueError, TypeError, KeyError):
        return Record(), None
