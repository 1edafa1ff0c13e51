"""CNN kernels and ONNX models on any GPU, as GLSL compute shaders for OpenGL ES 3.1 and Vulkan."""

from gcompute import reference
from gcompute.backends import devices
from gcompute.backends.info import DeviceInfo, Limits
from gcompute.core.activations import Clip, Elu, HardSigmoid, LeakyRelu
from gcompute.core.errors import DeviceError, GComputeError, StaleError, UnsupportedError
from gcompute.core.geometry import output_shape, pad_sizes
from gcompute.functions.attention import Attention
from gcompute.functions.base import Function, Sequence
from gcompute.functions.border import FillBorder
from gcompute.functions.cast import Cast
from gcompute.functions.conv import Conv, ConvTranspose, DepthwiseConv3x3
from gcompute.functions.elementwise import Activate, Arithmetic
from gcompute.functions.matrix import FullyConnected, MatMul
from gcompute.functions.normalisation import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, LocalResponseNorm
from gcompute.functions.pool import Pool
from gcompute.functions.reduce import Reduce, Softmax
from gcompute.functions.resize import Resize
from gcompute.functions.shapes import Concat, Reshape, Slice, Transpose
from gcompute.functions.textures import TensorToTexture, TextureToTensor
from gcompute.functions.user import custom_elementwise, custom_kernel
from gcompute.models.infer import Infer
from gcompute.models.model import Model
from gcompute.runtime.device import Device, Tensor

__all__ = [
    "Activate",
    "Arithmetic",
    "Attention",
    "BatchNorm",
    "Cast",
    "Clip",
    "Concat",
    "Conv",
    "ConvTranspose",
    "DepthwiseConv3x3",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "Elu",
    "FillBorder",
    "FullyConnected",
    "Function",
    "GComputeError",
    "GroupNorm",
    "HardSigmoid",
    "Infer",
    "InstanceNorm",
    "LayerNorm",
    "LeakyRelu",
    "Limits",
    "LocalResponseNorm",
    "MatMul",
    "Model",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "Sequence",
    "Slice",
    "Softmax",
    "StaleError",
    "Tensor",
    "TensorToTexture",
    "TextureToTensor",
    "Transpose",
    "UnsupportedError",
    "custom_elementwise",
    "custom_kernel",
    "devices",
    "output_shape",
    "pad_sizes",
    "reference",
]
