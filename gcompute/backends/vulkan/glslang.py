"""GLSL to SPIR-V, with a disk cache: by the glslang library in slangpy's wheel, or else by the system's glslang.

The library's interface is one of Slang's own (slang-glslang.h), so pyproject.toml pins slangpy's version.
"""

import ctypes
import importlib.util
import shutil
import subprocess
import tempfile
import threading
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path

from gcompute.core import DeviceError, UnsupportedError, disk_cache

_Sink = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)
_COMPUTE_STAGE = 6
_SPIRV_VERSION = 1, 3, 0  # Vulkan 1.1's
_LOCK = threading.Lock()  # glslang sets itself up at its first call, which is not safe from two threads


class _Request(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("path", c_char_p),
        ("source_start", c_void_p),
        ("source_end", c_void_p),
        ("on_message", _Sink),
        ("message_context", c_void_p),
        ("on_output", _Sink),
        ("output_context", c_void_p),
        ("stage", c_int),
        ("action", c_uint),
        ("optimisation", c_uint),
        ("debugging", c_uint),
        ("target", c_char_p),
        ("spirv_version", c_int * 3),
        ("entry_point", c_char_p),
    )


@cache
def _library_path() -> Path | None:
    """Found without importing slangpy, which would load a whole graphics layer."""
    spec = importlib.util.find_spec("slangpy")
    return next(Path(spec.origin).parent.glob("*slang-glslang*"), None) if spec and spec.origin else None


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(_library_path()))


def _run(*arguments: str | Path, source: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """The executable runs in a process group of its own, so that Ctrl-C does not look like a bad shader."""
    command = [shutil.which("glslang") or "glslangValidator", *arguments]
    try:
        return subprocess.run(command, input=source, capture_output=True, start_new_session=True)
    except OSError as error:
        raise DeviceError(
            "Vulkan needs a GLSL compiler: install glslang (apt install glslang-tools, brew install glslang, or the "
            "Vulkan SDK), or gcompute's 'vulkan' extra where slangpy has a wheel"
        ) from error


@cache
def identity() -> str:
    """Which compiler it is, for cache keys. A DeviceError says what to install if there is none."""
    if path := _library_path():
        return f"{path.name} {path.stat().st_size}"  # on Windows the name has no version
    return _run("--version").stdout.decode(errors="replace")


@cache
def supports(extension: str) -> bool:
    """The system's glslang may be older than a GLSL extension that the device could run."""
    probe = f"#version 450\n#extension {extension} : require\nvoid main() {{}}\n"
    return bool(_library_path() or _compile_by_executable(probe.encode())[0])


def spirv(source: str) -> bytes:
    key = f"{identity()}\n{source}"
    if code := disk_cache.recall("spirv", key):
        return code
    code, log = (_compile_by_library if _library_path() else _compile_by_executable)(source.encode())
    if not code:
        raise UnsupportedError(f"glslang could not compile a shader: {log.decode(errors='replace')}")
    disk_cache.remember("spirv", key, code)
    return code


def _compile_by_executable(source: bytes) -> tuple[bytes, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "shader.spv")
        run = _run("--target-env", "vulkan1.1", "--stdin", "-S", "comp", "-o", output, source=source)
        return b"" if run.returncode else output.read_bytes(), run.stdout + run.stderr


def _compile_by_library(source: bytes) -> tuple[bytes, bytes]:
    text, messages, output = ctypes.create_string_buffer(source), bytearray(), bytearray()
    request = _Request(
        size=ctypes.sizeof(_Request),
        path=b"shader",
        source_start=ctypes.addressof(text),
        source_end=ctypes.addressof(text) + len(source),
        on_message=_Sink(lambda data, size, _: messages.extend(ctypes.string_at(data, size))),
        on_output=_Sink(lambda data, size, _: output.extend(ctypes.string_at(data, size))),
        stage=_COMPUTE_STAGE,
        spirv_version=_SPIRV_VERSION,
    )
    with _LOCK:
        failed = _library().glslang_compile_1_2(ctypes.byref(request))
    return b"" if failed else bytes(output), bytes(messages)
