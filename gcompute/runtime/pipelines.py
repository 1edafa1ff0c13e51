"""A device's compiled shaders."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing

from cachetools import LRUCache

from gcompute.backends.base import Backend
from gcompute.backends.commands import Binding, Dispatch, Pipeline, steady_size
from gcompute.kernels.launch import Launch

Progress = Callable[[int, int], None]  # told how many new shaders are ready, of how many
_SPARE = 128  # kept compiled whether or not they are in use


def _steadied(launch: Launch, bindings: tuple[Binding, ...]) -> tuple[Binding, ...]:
    """With texel buffers a little longer, where that spares the driver a compilation and there is room."""
    steadied = list(bindings)
    for i, (block, texel) in enumerate(bindings):
        size = steady_size(block.nbytes)
        wanted = size != block.nbytes and launch.ranges[i].access == "fetch"
        if wanted and size <= min(block.capacity, launch.profile.limits.binding_bytes):
            steadied[i] = Binding(block.part(0, size), texel)
    return tuple(steadied)


class Pipelines:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known: weakref.WeakValueDictionary[Hashable, Pipeline] = weakref.WeakValueDictionary()
        self._recent: LRUCache[Pipeline, None] = LRUCache(_SPARE)

    def clear(self) -> None:
        self._known.clear()
        self._recent = LRUCache(_SPARE)

    def prepare(self, launches: Sequence[Launch]) -> None:
        """Compile the shaders of several programs together, which a back end may do in parallel."""
        missing = {key: launch for launch in launches if (key := launch.key()) not in self._known}
        with closing(self._backend.compile([launch.to_shader() for launch in missing.values()])) as compiled:
            for key, pipeline in zip(missing, compiled, strict=True):
                self._known[key], self._recent[pipeline] = pipeline, None

    def dispatches(
        self, launches: Sequence[Launch], bindings: Sequence[tuple[Binding, ...]], progress: Progress | None
    ) -> list[Dispatch]:
        bindings = list(map(_steadied, launches, bindings))
        keys = [launch.key() for launch in launches]
        found = [self._known.get(key) for key in keys]
        missing = {key: i for i, key in enumerate(keys) if found[i] is None}
        made = self._compile({key: (launches[i], bindings[i]) for key, i in missing.items()}, progress)
        pipelines = [pipeline or made[key] for key, pipeline in zip(keys, found, strict=True)]
        self._recent.update(dict.fromkeys(pipelines))
        return [
            Dispatch(pipeline, bound, launch.uniforms(), launch.groups, launch.share)
            for pipeline, launch, bound in zip(pipelines, launches, bindings, strict=True)
        ]

    def _compile(
        self, examples: Mapping[Hashable, tuple[Launch, tuple[Binding, ...]]], progress: Progress | None
    ) -> dict[Hashable, Pipeline]:
        backend, made = self._backend, {}
        if not examples:
            return {}
        with closing(backend.compile([launch.to_shader() for launch, _ in examples.values()])) as compiled:
            for pipeline, (key, (launch, bound)) in zip(compiled, examples.items(), strict=True):
                # Drivers put off code generation until the first dispatch, so make one now that has no items.
                idle = Dispatch(pipeline, bound, launch.uniforms(idle=True), (1, 1))
                backend.wait(backend.submit(backend.record([idle])))
                made[key] = self._known[key] = pipeline
                if progress:
                    progress(len(made), len(examples))
        return made
