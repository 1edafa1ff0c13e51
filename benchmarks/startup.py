"""MobileNetV2 in float32, from file to first result, in a new process, with cold and with warm caches."""

import compileall
import os
import statistics
import subprocess
import tempfile
from argparse import Namespace

import gcompute
from benchmarks.common import PYTHON, columns, model_stem, show
from gcompute import Device

_PROGRAM = """
import time, numpy as np
image = np.ones((1, 3, 224, 224), np.float32)
start = time.perf_counter()
{imports}
imported = time.perf_counter()
{work}
print(time.perf_counter() - imported, time.perf_counter() - start)
"""
_OURS = {
    "imports": "import gcompute, gcompute.onnx.importer, gcompute.engine.executor",
    "work": "gcompute.Model(STEM + '.onnx', DEVICE).run(image)",
}
_THEIRS = {
    "imports": "import ncnn",
    "work": """
net = ncnn.Net()
net.opt.use_vulkan_compute, net.opt.num_threads = True, 1
net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
net.load_param(STEM + '.param'), net.load_model(STEM + '.bin')
with net.create_extractor() as extractor:
    extractor.input('in0', ncnn.Mat(image[0]).clone())
    np.array(extractor.extract('out0')[1])
""",
}


def _time(parts: dict[str, str], device: str, cache: str) -> list[float]:
    program = f"STEM, DEVICE = {str(model_stem('mobilenetv2'))!r}, {device!r}" + _PROGRAM.format(**parts)
    environment = os.environ | {"XDG_CACHE_HOME": cache}  # the driver's shader cache lives there too
    output = subprocess.check_output([*PYTHON, "-c", program], env=environment, stderr=subprocess.DEVNULL)
    return [float(word) for word in output.split()[-2:]]


def run(devices: list[Device], options: Namespace) -> None:
    compileall.compile_dir(os.path.dirname(gcompute.__file__), quiet=1)  # as installing does
    contenders = {"ncnn": _THEIRS} | {f"{d.info.backend}:{d.info.index}": _OURS for d in devices}
    times: dict[tuple[str, str], list[list[float]]] = {}
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            for state in ("cold", "warm", "warm", "warm"):
                for name, parts in contenders.items():
                    times.setdefault((state, name), []).append(_time(parts, name, os.path.join(folder, name)))
    rows = []
    for i, note in enumerate(("", ", with imports")):
        for state in ("warm", "cold"):
            seconds = [statistics.median(pair[i] for pair in times[state, name]) for name in contenders]
            rows.append([state + note, *seconds, *(ours / seconds[0] for ours in seconds[1:])])
    show("Load to first result, MobileNetV2", ["caches", "ncnn s", *columns(devices, "s", "/ ncnn")], rows)
