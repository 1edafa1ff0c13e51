"""GLSL to SPIR-V, through the system's glslang and the disk cache."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gcompute.core import files
from gcompute.core.errors import DeviceError, UnsupportedError


@cache
def executable() -> Path:
    found = shutil.which("glslang") or shutil.which("glslangValidator")
    if not found:
        raise DeviceError("Vulkan needs glslang on the PATH (Debian, Ubuntu: apt install glslang-tools)")
    return Path(found)


def spirv(source: str) -> bytes:
    status = executable().stat()
    key = f"{executable()} {status.st_size} {status.st_mtime_ns}\n{source}"
    if code := files.recall("spirv", key):
        return code
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "shader.spv")
        command = [str(executable()), "--target-env", "vulkan1.1", "--stdin", "-S", "comp", "-o", str(output)]
        run = subprocess.run(command, input=source, capture_output=True, text=True)
        if run.returncode:
            raise UnsupportedError(f"glslang could not compile a shader: {run.stdout}{run.stderr}")
        code = output.read_bytes()
    files.remember("spirv", key, code)
    return code


def knows(extension: str) -> bool:
    try:
        spirv(f"#version 450\n#extension {extension} : require\nvoid main() {{}}\n")
    except UnsupportedError:
        return False
    return True
