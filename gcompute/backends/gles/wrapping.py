"""A moderngl object for the current GL context, made without changing that context."""

import moderngl

from gcompute.backends.gles import egl
from gcompute.backends.gles.gl import GL
from gcompute.backends.interrupts import uninterrupted


def wrap_current(gl: GL, standalone: bool) -> moderngl.Context:
    """It puts back the GL state that moderngl's set-up changes, and moderngl's default context.

    A `standalone` one does not inspect the framebuffers, which would change more bindings, so it has no `screen`.
    """
    capabilities = [GL.PRIMITIVE_RESTART_FIXED_INDEX]
    if not gl.is_es:
        capabilities += [GL.PRIMITIVE_RESTART, GL.TEXTURE_CUBE_MAP_SEAMLESS]
    disabled = [capability for capability in capabilities if not gl.glIsEnabled(capability)]
    blend = [gl.integer(name) for name in (GL.BLEND_SRC_RGB, GL.BLEND_DST_RGB, GL.BLEND_SRC_ALPHA, GL.BLEND_DST_ALPHA)]
    read_framebuffer = gl.integer(GL.READ_FRAMEBUFFER_BINDING)
    restart_index = None if gl.is_es else gl.integer(GL.PRIMITIVE_RESTART_INDEX)
    store = moderngl._store  # noqa: SLF001 (moderngl has no public way to read it without making one)
    with uninterrupted():
        default = store.default_context
        context = moderngl.create_context(require=0, standalone=standalone, context=egl.Loader())
        store.default_context = default
        for capability in disabled:
            gl.glDisable(capability)
        gl.glBlendFuncSeparate(*blend)
        gl.glBindFramebuffer(GL.READ_FRAMEBUFFER, read_framebuffer)
        if restart_index is not None:
            gl.glPrimitiveRestartIndex(restart_index)
    return context
