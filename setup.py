"""The list of packages; pyproject.toml has the rest.

The shaders are taken from the top-level folder, and not through the link to it, which a clone on Windows lacks.
"""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["gcompute*"]), "gcompute.shaders", "gcompute.shaders.common"],
    package_dir={"gcompute.shaders": "shaders"},
)
