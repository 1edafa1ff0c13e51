"""Starts Python on one of the drivers."""

import os
import subprocess
import sys
from pathlib import Path

from tools.real_drivers.gpus import Gpu

ROOT = Path(__file__).parent.parent.parent
_LIBRARIES = {"amd64": "x86_64-linux-gnu/ld-linux-x86-64.so.2", "arm64": "aarch64-linux-gnu/ld-linux-aarch64.so.1"}
_QEMU = "qemu-aarch64", "-cpu", "cortex-a72"  # its default has pointer authentication, which is very slow to emulate


def _unpacked(part: str) -> Path:
    folder = ROOT / f".venv-mesa-{part}"
    if not (folder / "ready").exists():
        script = Path(__file__).with_name("unpack.sh")
        subprocess.run([script, folder, part], env=os.environ | {"PYTHON": sys.executable}, check=True)
    return folder


def python_on(gpu: Gpu) -> tuple[list[str], dict[str, str]]:
    """The command, and its environment. The drivers need a newer C library, so that library's loader starts it."""
    root = _unpacked(gpu.architecture)
    loader = root / "usr/lib" / _LIBRARIES[gpu.architecture]
    libraries = loader.parent
    shim = (_unpacked("intel-shim") if gpu.shim == "intel" else libraries) / f"lib{gpu.shim}_noop_drm_shim.so"
    loading = loader, "--library-path", libraries, "--preload", shim
    on_arm = gpu.architecture == "arm64"
    command = (*_QEMU, *loading, root / "usr/bin/python3") if on_arm else (*loading, sys.executable)
    places = {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, root / "site"))),
        "__EGL_VENDOR_LIBRARY_DIRS": root / "usr/share/glvnd/egl_vendor.d",
        "VK_DRIVER_FILES": next(root.glob(f"usr/share/vulkan/icd.d/{gpu.driver}_icd*.json"), ""),
    }
    if on_arm:  # or each start would compile every module again, under the emulator
        places |= {"PYTHONPYCACHEPREFIX": root / "bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    quiet = {"MESA_SHADER_CACHE_DISABLE": "true", "NODEVICE_SELECT": "1", "OPENBLAS_NUM_THREADS": "1"}
    settings = {**os.environ, **places, **quiet, **gpu.chip, **gpu.compiler.environment}
    return list(map(str, command)), {name: str(value) for name, value in settings.items()}
