"""What a device's name says of it, where the driver says no more."""

import re
from typing import Literal

Kind = Literal["discrete", "integrated", "software"]
# Designs that need rules of their own. Midgard is Mali's T series; "mali" is the later ones.
Family = Literal["videocore", "midgard", "mali", "adreno", "intel", "other"]

_FAMILIES: dict[Family, str] = {
    "videocore": r"\bV3D\b",
    "midgard": r"Mali[- ]T\d",
    "mali": r"Mali|Immortalis",
    "adreno": r"Adreno|\bFD\d{3}\b",
    "intel": "Intel",
}
_SOFTWARE = "llvmpipe|softpipe|swiftshader|software|basic render"
_INTEGRATED = (  # integrated GPUs that are named like their vendors' discrete ones
    "Tegra",
    r"\b(NVEA|NV12B|NV13B)\b",  # Tegra, as nouveau calls it
    r"Vega \d\d? Graphics",
    r"Arc\S* (Pro )?B3\d0",
)
_DISCRETE = (
    r"NVIDIA|GeForce|Quadro|Tesla|^NV[0-9A-F]{2,3}$",
    r"Instinct|FirePro|Radeon.*\b(RX|Pro|VII|R9|R7 M?\d{3})\b",
    r"\b(navi\d\d|vega(10|12|20|m)|polaris\d\d|fiji|tonga|hawaii|bonaire|pitcairn|tahiti|gfx120\d)\b",  # AMD's chips
    r"Arc\S* (Pro )?[AB]\d\d|\((DG[12]|BMG|ATS-M)\b",
)


def _matches(name: str, *patterns: str) -> bool:
    return any(re.search(pattern, name, re.IGNORECASE) for pattern in patterns)


def kind_of(renderer: str) -> Kind:
    """For OpenGL, which does not say what kind of device it drives."""
    if _matches(renderer, _SOFTWARE):
        return "software"
    return "discrete" if _matches(renderer, *_DISCRETE) and not _matches(renderer, *_INTEGRATED) else "integrated"


def family_of(name: str) -> Family:
    return next((family for family, pattern in _FAMILIES.items() if _matches(name, pattern)), "other")
