"""The built wheel, used away from the checkout; and the manual."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import onnx
import pytest
from packaging.requirements import Requirement

from tests import models
from tests.harness import python
from tools import operator_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_wheel_works_alone(tmp_path, monkeypatch):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "out", "build", "*.egg-info", "__pycache__")
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert (site / "gcompute" / "py.typed").exists() and list(site.glob("*.dist-info/licenses/LICENSE"))
    assert {p.name for p in (site / "gcompute" / "shaders").rglob("*")} == {
        p.name for p in (ROOT / "shaders").rglob("*")
    }

    monkeypatch.chdir(site)
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["vulkan", "onnx", "onnxruntime", "glfw", "imgui_bundle", "matplotlib", "av"]))
        from gcompute.apps import cli
        print(cli.__file__, *(cli.main(line.split()) for line in ("bench depthwise 1 4 8 8", "run net.onnx", "view")))
    """
    run = python(code, XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert run.stdout.split()[-4:] == [str(site / "gcompute" / "apps" / "cli" / "__init__.py"), "0", "2", "2"], (
        run.stderr
    )
    assert "'vulkan' extra" in " ".join(run.stdout.split())
    assert "'onnx' extra" in run.stderr and "'viewer' extra" in run.stderr


@pytest.mark.parametrize(
    ("system", "machine", "kernel", "version", "wheels"),
    [
        ("linux", "x86_64", "#1 SMP", "3.14", {"moderngl", "slangpy"}),
        ("linux", "x86_64", "#1 SMP", "3.15", {"moderngl"}),
        ("linux", "aarch64", "#1 SMP", "3.14", {"slangpy"}),
        ("linux", "riscv64", "#1 SMP", "3.14", set()),
        ("win32", "AMD64", "10.0.26100", "3.14", {"slangpy"}),
        ("win32", "ARM64", "10.0.26100", "3.14", set()),
        ("darwin", "arm64", "Darwin Kernel Version 25.1.0", "3.14", {"slangpy"}),
        ("darwin", "arm64", "Darwin Kernel Version 24.6.0", "3.14", set()),
        ("darwin", "x86_64", "Darwin Kernel Version 25.1.0", "3.14", set()),
    ],
)
def test_the_vulkan_extra_asks_only_for_wheels_that_exist(system, machine, kernel, version, wheels):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["vulkan"])
    place = {"sys_platform": system, "platform_machine": machine, "platform_version": kernel, "python_version": version}
    assert {each.name for each in wanted if each.marker and each.marker.evaluate(place)} == wheels


def test_importing_opens_no_device_and_no_extra():
    loaded = python("import sys, gcompute; print(*sys.modules)").stdout.split()
    assert "gcompute" in loaded
    assert not {"moderngl", "vulkan", "onnx", "glfw", "imgui_bundle", "gcompute.backends.gles"}.intersection(loaded)


@pytest.mark.parametrize("opening", ["gcompute.devices()", "gcompute.Device('gles')"])
def test_triton_keeps_its_own_llvm_when_it_is_loaded_after_a_driver(tmp_path, opening):
    """The stand-in exports a function of LLVM's and calls it, as Triton does with thousands."""
    (library := tmp_path / "triton" / "_C" / "libtriton.so").parent.mkdir(parents=True)
    source = "int LLVMIsMultithreaded(void) { return 42; }  int ask(void) { return LLVMIsMultithreaded(); }"
    subprocess.run(["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=source, text=True, check=True)
    code = f"""
        import ctypes, sys, gcompute
        sys.path.insert(0, sys.argv[1])
        {opening}
        print(ctypes.CDLL(sys.argv[2]).ask())
    """
    assert python(code, tmp_path, library).stdout.split() == ["42"]


def test_the_quick_list_names_tests_that_exist():
    for line in (ROOT / "tests" / "quick.txt").read_text().splitlines():
        path, _, name = line.partition("[")[0].partition("::")
        source = (ROOT / path).read_text()
        assert not name or f"def {name}(" in source, line


def test_the_operator_table_is_current():
    assert operator_table.PATH.read_text() == operator_table.render()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text() and page.stem != "recipes"],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.classifier(), "net.onnx")
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    Path("example.py").write_text("\n".join(examples))
    shutil.copytree(ROOT / "shaders", "shaders")
    for source, name in re.findall(r"```glsl\n(\{# (shaders/[\w.]+).*?)```", page.read_text(), re.DOTALL):
        Path(name).write_text(source)
    code = """
        import pathlib, runpy, gcompute.kernels.templates
        gcompute.kernels.templates.FOLDER = pathlib.Path("shaders")
        runpy.run_path("example.py", run_name="__main__")
    """
    run = python(code, XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
