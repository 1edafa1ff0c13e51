import os
from pathlib import Path

import pytest
from hypothesis import settings

from gcompute.engine.plan import Plan
from tests import harness

# The user's own caches and choice of device must not change the results.
CACHE = Path(__file__).parent.parent / ".pytest_cache" / "xdg"
CACHE.mkdir(parents=True, exist_ok=True)  # Mesa makes no parent folders, and would go without its cache
os.environ["XDG_CACHE_HOME"] = str(CACHE)
os.environ["MESA_SHADER_CACHE_DIR"] = str(CACHE)  # also for tests that give gcompute an empty cache
os.environ.pop("GCOMPUTE_DEVICE", None)
os.environ["GCOMPUTE_DISABLE"] = "calibration"  # nor must timings; test_calibration.py turns it on
os.environ["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"
os.environ["VK_LAYER_ENABLES"] = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for workers and other new processes, where idle threads would spin

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

# `make test` leaves the drivers' optimiser on for these: numerical corners, `gcompute check`, and whole programs.
OPTIMISED = "arithmetic", "float16", "pitfalls", "check", "batches", "packaging", "ray", "recipes"


def pytest_collection_modifyitems(items):
    for item in items:
        if {"opened", "backend"}.intersection(item.fixturenames) and "like a GPU" not in item.name:
            item.add_marker("device")
        if item.path.stem.removeprefix("test_") in OPTIMISED or item.get_closest_marker("large"):
            item.add_marker("optimised")


@pytest.fixture(scope="session")
def open_devices():
    devices = {}
    yield devices
    for device in devices.values():
        device.close()


@pytest.fixture
def opened(open_devices):
    """Opens each named set-up once, so that its shaders are compiled once."""

    def open_once(name, like_gpu=harness.ALL_LIKE_GPUS):
        if (name, like_gpu) not in open_devices:
            open_devices[name, like_gpu] = harness.open_device(name, like_gpu)
        return open_devices[name, like_gpu]

    yield open_once
    for device in open_devices.values():
        if device.guards.checker:
            device.guards.checker.check()


@pytest.fixture(params=harness.setups("", "minimum"))
def device(request, opened):
    return opened(request.param)


@pytest.fixture(params=harness.BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def plain_device(backend, opened):
    """Each back end with its own limits, for tests in which limits play no part."""
    return opened(backend)


@pytest.fixture(params=[*harness.setups("", "discrete"), *harness.setups("minimum", "tiny")[::2]])
def any_device(request, opened):
    """Each back end with a CPU's kernels and a GPU's, and one with the least limits and with 4 KiB bindings."""
    return opened(request.param)


@pytest.fixture
def plans(monkeypatch):
    """The plans that are made during a test."""
    made, make = [], Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda plan, *args, **options: made.append(make(plan, *args, **options)))
    return made


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "gcompute"


@pytest.fixture(autouse=True)
def validation_is_clean(capfd):
    """The Khronos layer reports on standard output."""
    yield
    output = capfd.readouterr().out
    assert "Validation Error" not in output, output[:4000]
