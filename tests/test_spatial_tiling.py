"""Pictures whose inner values are too large to hold."""

import numpy as np
import pytest

from gcompute import Model, UnsupportedError
from gcompute.compiler import lower
from tests.harness import values
from tests.models import model

PADDED = "<pads = [1, 1, 1, 1]>"
WEIGHTS = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (12, 16, 1, 1), "w4": (3, 32, 3, 3), "up": (16, 16, 2, 2)}
NETWORKS = {
    "residual": f"""a = Conv{PADDED}(x, w1)  b = Conv<pads = [2, 2, 2, 2], dilations = [2, 2]>(a, w2)
        c = Add(a, b)  d = Conv(c, w3)  y = DepthToSpace<blocksize = 2>(d)""",
    "u-net": f"""a = Conv{PADDED}(x, w1)  b = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
        c = Conv{PADDED}(b, w2)
        d = ConvTranspose<strides = [2, 2]>(c, up)  e = Concat<axis = 1>(a, d)  y = Conv{PADDED}(e, w4)""",
    "sampled": "a = Conv(x, w1)  y = GatherElements<axis = 2>(a, rows)",
    "resized": """a = Conv(x, w1)  p = Pad<mode = "reflect">(a, pads)  b = Resize<mode = "linear">(p, "", scales)
        c = Softmax<axis = 1>(b)  y = ReduceMax(c, channels)""",
}


def scratch(plan):
    return sum(arena.nbytes for arena in plan.program.arenas)


@pytest.mark.parametrize("dtype", [None, "float16"])
@pytest.mark.parametrize("name", NETWORKS)
def test_spatial_tiling_give_the_same_bits_in_less_memory(plain_device, monkeypatch, name, dtype):
    numbers = {"pads": np.array([0, 0, 2, 1] * 2), "scales": np.float32([1, 1, 1.5, 1.5]), "channels": np.array([1])}
    numbers["rows"] = np.arange(0, 297, 9).reshape(1, 1, 1, -1)
    proto, x = (
        model(f"(float[1, 3, H, W] x) => (float[] y) {{ {NETWORKS[name]} }}", **WEIGHTS, **numbers),
        values((1, 3, 300, 38)),
    )
    whole = Model(proto, plain_device, dtype).compute(x)
    monkeypatch.setattr(lower, "_MAX_UNTILED_BYTES", 300_000)
    banded = Model(proto, plain_device, dtype).compute(x)
    assert (banded.read("y") == whole.read("y")).all()
    assert scratch(banded) < 0.8 * scratch(whole)
    plain_device.guards.check()


def test_a_huge_value_cannot_be_an_output(plain_device):
    loaded = Model(model("(float[1, 1, H, W] x) => (float[] y) { y = Conv(x, w) }", w=(1024, 1, 1, 1)), plain_device)
    for call in (loaded.run, loaded.compute):
        with pytest.raises(UnsupportedError, match="too large"):
            call(np.zeros((1, 1, 1000, 1000), np.float32))
