"""Starts Python on one of a current Mesa's drivers. They need a newer C library, so that library's loader starts it."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from tools.real_drivers.gpus import Gpu

Start = tuple[list[str], dict[str, str]]  # a command, and its environment
ROOT = Path(__file__).parent.parent.parent
_LIBRARIES = {"amd64": "x86_64-linux-gnu/ld-linux-x86-64.so.2", "arm64": "aarch64-linux-gnu/ld-linux-aarch64.so.1"}
_QEMU = "qemu-aarch64", "-cpu", "cortex-a72"  # its default has pointer authentication, which is very slow to emulate


def _unpacked(part: str) -> Path:
    folder = ROOT / f".venv-mesa-{part}"
    if not (folder / "ready").exists():
        script = Path(__file__).with_name("unpack.sh")
        subprocess.run([script, folder, part], env=os.environ | {"PYTHON": sys.executable}, check=True)
    return folder


def _loader(architecture: str) -> Path:
    return _unpacked(architecture) / "usr/lib" / _LIBRARIES[architecture]


def _drivers(architecture: str, vulkan_driver: str) -> dict[str, object]:
    """The variables that point EGL and Vulkan at them."""
    share = _unpacked(architecture) / "usr/share"
    return {
        "__EGL_VENDOR_LIBRARY_DIRS": share / "glvnd/egl_vendor.d",
        "VK_DRIVER_FILES": next(share.glob(f"vulkan/icd.d/{vulkan_driver}_icd*.json"), ""),
        "NODEVICE_SELECT": "1",
    }


def _as_text(command: Iterable[object], settings: Mapping[str, object]) -> Start:
    return list(map(str, command)), {**os.environ, **{name: str(value) for name, value in settings.items()}}


def python_on_software() -> Start:
    """On llvmpipe and lavapipe."""
    loader = _loader("amd64")
    return _as_text((loader, "--library-path", loader.parent, sys.executable), _drivers("amd64", "lvp"))


def python_on(gpu: Gpu) -> Start:
    root, loader = _unpacked(gpu.architecture), _loader(gpu.architecture)
    libraries = loader.parent
    shim = (_unpacked("intel-shim") if gpu.shim == "intel" else libraries) / f"lib{gpu.shim}_noop_drm_shim.so"
    loading = loader, "--library-path", libraries, "--preload", shim
    on_arm = gpu.architecture == "arm64"
    command = (*_QEMU, *loading, root / "usr/bin/python3") if on_arm else (*loading, sys.executable)
    path = [ROOT, root / "site"]
    if on_arm and gpu.backend == "gles":
        path.append(_unpacked("arm-moderngl"))
    places = {"PYTHONPATH": os.pathsep.join(map(str, path)), **_drivers(gpu.architecture, gpu.driver)}
    if on_arm:  # or each start would compile every module again, under the emulator
        places |= {"PYTHONPYCACHEPREFIX": root / "bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    quiet = {"MESA_SHADER_CACHE_DISABLE": "true", "OPENBLAS_NUM_THREADS": "1", "GCOMPUTE_DISABLE": "calibration"}
    return _as_text(command, {**places, **quiet, **gpu.chip, **gpu.compiler.environment})
