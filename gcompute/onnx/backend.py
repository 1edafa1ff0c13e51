"""gcompute as an `onnx.backend.base.Backend`. The module itself can be passed wherever the class can."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from gcompute.core import UnsupportedError
from gcompute.models.model import Model
from gcompute.onnx.importer import import_network
from gcompute.onnx.loading import one_node_model
from gcompute.runtime.device import Device


class BackendRep(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Inputs by name, in order, or a lone array."""
        if isinstance(inputs, list | tuple):
            if len(inputs) != len(self.model.inputs):
                raise ValueError(f"inputs must be {list(self.model.inputs)}; got {len(inputs)} arrays")
            inputs = dict(zip(self.model.inputs, inputs, strict=True))
        results = self.model.run(inputs, **options)
        return base.namedtupledict("Outputs", list(results))(*results.values())


class Backend(base.Backend):
    """ONNX's device names are "CPU" and "CUDA". "CPU", its default, means gcompute's default device here."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0].lower() in ("cpu", "gles", "vulkan")

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            network = import_network(model)
        except UnsupportedError:
            return False
        return not network.unsupported(network.outputs)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str | Device = "CPU", **options: Any) -> BackendRep:
        """`device` may also be a Device, or a name such as "vulkan:0". `dtype` is the one option."""
        default = isinstance(device, str) and device.upper().startswith("CPU")
        prepared = Model(model, None if default else device, options.get("dtype"))
        prepared.require()
        return BackendRep(prepared)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        named = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in named.items()}
        opsets = {"": options.get("opset_version", onnx.defs.onnx_opset_version())}
        model = onnx.shape_inference.infer_shapes(one_node_model(node, arrays, opsets))
        return cls.prepare(model, device, **options).run(arrays)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
