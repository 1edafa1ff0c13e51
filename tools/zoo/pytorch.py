"""Checks the interface with PyTorch, which the test suite does without: python -m tools.zoo.pytorch"""

import numpy as np
import torch
from torch import nn

from gcompute import Conv, Device, Model, reference
from gcompute.backends import BACKENDS
from tools.zoo.exporting import Calling, photo


def check(device: Device) -> None:
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    module, image = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.Flatten(2), block), photo(16)
    model = Model.from_torch(module, image, device=device)
    assert all(part.training for part in module.modules()), "the module's mode was changed"
    expected = module.eval()(image).detach().numpy()
    program = torch.onnx.export(module, (image,), verbose=False)
    for loaded in (model, Model(program, device)):
        (found,) = loaded.run(image.clone().requires_grad_()).values()
        assert reference.matches(found, expected), "a module's result is wrong"

    adding = Model.from_torch(Calling(nn.Identity(), lambda _, a, b: 2 * a + b), image, image, device=device)
    (found,) = adding.run(dict(zip(adding.inputs, (image * 0 + 1, image * 0 + 10), strict=True))).values()
    assert (found == 12).all(), "two inputs with one example were taken for one"

    layer, conv = nn.Conv2d(3, 8, 3).bfloat16(), Conv()
    x = device.tensor(image.bfloat16())
    y = conv.configure(x, layer.weight, layer.bias)
    conv.run()
    assert x.dtype.name == "bfloat16" and torch.equal(torch.from_dlpack(x), image.bfloat16().float())
    assert reference.matches(y.numpy(), layer.float()(image.bfloat16().float()).detach().numpy()), "bfloat16 is wrong"
    assert np.array_equal(torch.from_dlpack(y).numpy(), y.numpy())


if __name__ == "__main__":
    for backend in BACKENDS:
        check(Device(backend))
        print(f"PyTorch on {backend}: right")
