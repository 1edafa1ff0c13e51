"""Models in your own Ray Data pipelines. Needs the `ray` extra."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from gcompute.apps.batch.claims import claim
from gcompute.apps.batch.overlap import threads
from gcompute.apps.batch.placement import cluster_devices
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.pictures import as_rgb
from gcompute.apps.vision.pipeline import Pipeline
from gcompute.core.dtypes import portable
from gcompute.core.errors import require
from gcompute.models.model import Model

__all__ = ["Predictor", "Preprocessing", "workers"]

Batch = Mapping[str, np.ndarray]
_RESERVED = 128 << 20  # bytes a worker. Any resource would tie it to its place, and this one leaves the cores to others


@contextmanager
def workers(device: str | None = None) -> Iterator[dict[str, Any]]:
    """Arguments for `map_batches` that start one worker for each device of the cluster, on that device's node.

    `device` may name a back end.
    """
    ray, data = require("ray", "ray"), require("ray.data", "ray")
    if not ray.is_initialized():
        ray.init()
    labels = [{"ray.io/node-id": node["NodeID"]} for node, _ in cluster_devices(device)]
    group = ray.util.placement_group([{"memory": _RESERVED}] * len(labels), bundle_label_selector=labels)
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
    pool = data.ActorPoolStrategy(size=len(labels))
    try:
        with warnings.catch_warnings():
            # Ray 2.64 is to drop `scheduling_strategy`, but has no other way yet to give each node its own count.
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
            yield {"compute": pool, "scheduling_strategy": strategy, "num_cpus": 0, "memory": _RESERVED}
    finally:
        ray.util.remove_placement_group(group)


class Predictor:
    """For `map_batches`: runs a model on each row, and gives the row its outputs in place of its inputs.

    A row has a column for each of the model's inputs, without the batch's axis. Or `pictures` names a column of
    pictures as bytes, height by width by channels, which are prepared as `gcompute run` does it, by `preset` if the
    file does not show its family. Each instance takes the least used device of its machine; `device` may name a back
    end. Other `options` are those of `Model`.
    """

    def __init__(
        self,
        model: Any,
        pictures: str | None = None,
        preprocessing: Preprocessing | None = None,
        device: str | None = None,
        *,
        preset: str | None = None,
        **options: Any,
    ) -> None:
        name, self._lock = claim(device)
        self.model = Model(model, name, **options)
        self.model.require()
        self._columns = [pictures] if pictures else list(self.model.inputs)
        preprocessing = preprocessing or Preprocessing()
        # The outputs are not read, so a model of unknown family needs no preset if the user has said what it takes.
        reading = Postprocessing(preset, "values" if preprocessing.mean else None)
        pipeline = Pipeline(self.model.network, preprocessing, reading)
        self._preprocessor = pipeline.preprocessor if pictures else None
        self._batched, self._levels = pipeline.signature.batched, preprocessing.levels

    def __call__(self, batch: Batch) -> dict[str, np.ndarray]:
        if missing := [name for name in self._columns if name not in batch]:
            raise ValueError(f"the batch has no column {missing[0]!r}; it has {list(batch)}")
        rows: Iterator[tuple[np.ndarray, ...]] = zip(*(batch[name] for name in self._columns), strict=True)
        with threads() as pool:
            outputs = list(self.model.map(pool.map(self._inputs, rows)))
        outputs = list(map(self._preprocessor.part, outputs)) if self._preprocessor else outputs
        kept = {name: column for name, column in batch.items() if name not in self._columns}
        return kept | {name: self._column(name, [each[name] for each in outputs]) for name in self.model.outputs}

    def _inputs(self, row: tuple[np.ndarray, ...]) -> dict[str, np.ndarray]:
        if self._preprocessor:
            pixels = row[0][..., 0] if row[0].shape[2:] == (1,) else row[0]
            picture = as_rgb(Image.fromarray(pixels), f"column {self._columns[0]!r}", self._levels)
            return self._preprocessor(picture).inputs
        given = zip(self.model.inputs.items(), map(np.asarray, row), strict=True)
        return {name: value if value.ndim == len(spec.shape or ()) else value[None] for (name, spec), value in given}

    def _column(self, name: str, arrays: list[np.ndarray]) -> np.ndarray:
        """Without the batch's axis. A list, such as of boxes, keeps its first axis even when it holds one."""
        arrays = [portable(array[0] if name in self._batched and len(array) == 1 else array) for array in arrays]
        if len({array.shape for array in arrays}) == 1:
            return np.stack(arrays)
        return np.fromiter(arrays, object, len(arrays))
