"""What tuning has found: for each device and version of the shaders, the fastest variant by an op's signature."""

import json
from collections.abc import Mapping

from gcompute.core import disk_cache
from gcompute.kernels import templates
from gcompute.kernels.profile import Profile
from gcompute.runtime.device import Device


def _key(profile: Profile, fast_math: bool) -> str:
    return f"{profile.identity} {templates.version()} {fast_math}"


def choices(device: Device, profile: Profile, fast_math: bool) -> dict[str, str]:
    """What was found with fast math is filed apart, and used only with it."""
    key = _key(profile, fast_math)
    return json.loads(disk_cache.recall("tuning", key) or "{}") | device.unsaved_tuning.get(key, {})


def remember(device: Device, profile: Profile, fast_math: bool, found: Mapping[str, str]) -> None:
    key = _key(profile, fast_math)
    table = {**choices(device, profile, fast_math), **found}
    if disk_cache.remember("tuning", key, json.dumps(table).encode()):
        device.unsaved_tuning.pop(key, None)
    else:
        device.unsaved_tuning[key] = table
