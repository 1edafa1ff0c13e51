"""The OpenGL ES 3.1 back end."""

from gcompute.backends.gles.backend import GlesBackend, _usable, devices, open_device

__all__ = ["GlesBackend", "_usable", "devices", "open_device"]
