"""Renders the templates in shaders/ into GLSL."""

import hashlib
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from gcompute.core import disk_cache

FOLDER = Path(__file__).parent.parent / "shaders"


@cache
def version() -> str:
    """Changes whenever a shader does."""
    digest = hashlib.sha256()
    for path in sorted((*FOLDER.glob("*.comp"), *FOLDER.glob("common/*.glsl"), Path(__file__))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _names(prefix: str, numbers: Iterable[int]) -> list[str]:
    return [f"{prefix}{number}" for number in numbers]


@cache
def _environment() -> Any:
    import jinja2  # not needed while the cache is warm

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER),
        line_statement_prefix="%",
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
    )
    environment.globals["names"] = _names
    environment.globals["pairs"] = lambda rows, columns: list(product(range(rows), range(columns)))
    environment.filters["scalar"] = {"vec4": "float", "ivec4": "int"}.__getitem__
    environment.filters["tag"] = lambda numbers: "".join(_names("_", numbers))
    return environment


def render(template: str, context: dict[str, Any]) -> str:
    key = f"{version()} {template} {context}"
    if stored := disk_cache.recall("glsl", key):
        return stored.decode()
    lines = _environment().get_template(template).render(context).splitlines()
    source = "".join(f"{line}\n" for line in lines if line.strip())
    disk_cache.remember("glsl", key, source.encode())
    return source
