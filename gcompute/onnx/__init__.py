"""ONNX models. Only `model` and `infer` can be imported without the `onnx` extra."""
