"""What everything else stands on: errors, checks, dtypes, views and expressions. No device is needed."""

from gcompute.core.dtypes import FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8
from gcompute.core.errors import DeviceError, GComputeError, UnsupportedError
from gcompute.core.expressions import Call, Expr, Result, call
from gcompute.core.geometry import Shape, Slide
from gcompute.core.storage import Storage
from gcompute.core.views import View
