"""From an ONNX model to the engine's Network."""

from collections.abc import Mapping

from gcompute.core.user_code import Definition
from gcompute.engine.network import Network
from gcompute.engine.operators import OPERATORS
from gcompute.engine.operators.user import as_operator
from gcompute.onnx.evaluation import evaluate
from gcompute.onnx.fallback import CpuFallback
from gcompute.onnx.loading import Loaded, Source, load
from gcompute.onnx.reading import read


def import_network(
    source: Source | Loaded,
    definitions: Mapping[str, Definition] | None = None,
    narrows: bool = False,
    fallback: bool = False,
) -> Network:
    loaded = load(source)
    custom = {name: as_operator(definition) for name, definition in (definitions or {}).items()}
    model = read(loaded, OPERATORS | custom)
    return Network(model, evaluate, custom, narrows, CpuFallback(loaded.model, model.dtypes) if fallback else None)
