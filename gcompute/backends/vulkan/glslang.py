"""GLSL to SPIR-V, in this process, by the glslang that the slangpy wheel carries; and the disk cache of that.

The interface is one of Slang's own (slang-glslang.h), so pyproject.toml pins slangpy's version.
"""

import ctypes
import importlib.util
import os
import threading
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path

from gcompute.core import disk_cache
from gcompute.core.errors import DeviceError, UnsupportedError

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
def library_path() -> Path:
    """Found without importing slangpy, which would load a whole graphics layer."""
    spec = importlib.util.find_spec("slangpy")
    for path in Path(spec.origin).parent.glob("*slang-glslang*") if spec and spec.origin else ():
        return path
    raise DeviceError("Vulkan needs gcompute's 'vulkan' extra for its GLSL compiler: run pip install '.[vulkan]'")


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.fspath(library_path()))


def spirv(source: str) -> bytes:
    key = f"{library_path().name} {library_path().stat().st_size}\n{source}"  # on Windows the name has no version
    if code := disk_cache.recall("spirv", key):
        return code
    code = _compile(source.encode())
    disk_cache.remember("spirv", key, code)
    return code


def _compile(source: bytes) -> bytes:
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
    if failed or not output:
        raise UnsupportedError(f"glslang could not compile a shader: {messages.decode(errors='replace')}")
    return bytes(output)


def is_valid(code: bytes) -> bool:
    """SPIRV-Tools' verdict. It prints its reasons on standard error."""
    validate = _library().glslang_validateSPIRV
    validate.restype = ctypes.c_bool
    return validate(code, len(code) // 4)
