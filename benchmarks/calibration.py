"""Calibrated defaults against built-in ones and against `tune()`. A software driver poses as an unknown GPU."""

import os
import tempfile
import time
from argparse import Namespace
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

from benchmarks.common import model_stem, picture, show
from gcompute import Device, Model
from gcompute.core.timing import race
from gcompute.runtime.calibration.calibrating import figures_of

NETWORKS = "squeezenet", "mobilenetv3_small", "shufflenetv2", "regnety_004"


def _reopened(device: Device, **environment: str) -> tuple[Device, float]:
    """With the seconds that its calibration took."""
    with mock.patch.dict(os.environ, environment):
        fresh, start = Device(device.info.backend, device.info.index), time.perf_counter()
        if fresh.info.is_software:
            fresh.info = replace(fresh.info, name="unknown GPU", kind="integrated")
        figures_of(fresh)
    return fresh, time.perf_counter() - start


def _measure(name: str, built_in: Device, calibrated: Device, dtype: str) -> list[Any]:
    """A model that is planned before another is tuned keeps its own variants."""
    path, image = f"{model_stem(name)}.onnx", picture(224, 224)
    models = Model(path, built_in, dtype), Model(path, calibrated, dtype), Model(path, calibrated, dtype)
    for model in models[:2]:
        model.run(image)
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
        models[2].tune(image)
        times = race({model: partial(model.run, image) for model in models}, rounds=5, seconds=3)
    *untuned, tuned = (times[model] for model in models)
    return [name, 1e3 * tuned, *(seconds / tuned for seconds in untuned)]


def run(devices: list[Device], options: Namespace) -> None:
    for device in devices:
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
            built_in, _ = _reopened(device, GCOMPUTE_DISABLE="calibration")
            calibrated, seconds = _reopened(device)
            rows = [_measure(name, built_in, calibrated, options.dtype) for name in NETWORKS if options.only in name]
        header = ["network", "tuned ms", "built-in / tuned", "calibrated / tuned"]
        show(f"{device.info.backend}, calibrated in {seconds:.1f} s", header, rows)
