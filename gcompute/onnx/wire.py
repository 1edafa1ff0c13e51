"""Parses a model's file without its large weights, so that each can be read straight into its own array.

The protobuf library would hold the file, its own copy and the arrays all at once. So the messages on the way to
the weights are taken apart here, and each weight is replaced by a reference to its place in the file.
"""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

OWN_FILE = ""  # the location of a weight that is in the model's file
_LARGE = 2048  # bytes; smaller messages are left as they are
_VARINT, _FIXED_BYTES, _DELIMITED = 0, {1: 8, 5: 4}, 2

# By field number: the model's graph; its initializers, and its nodes' attributes' tensors; their raw or float data.
Route = dict[int, "Route | None"]
_TENSOR: Route = {9: None, 4: None}
_MODEL: Route = {7: {5: _TENSOR, 1: {5: {5: _TENSOR}}}}


def outline(path: Path) -> onnx.ModelProto:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < _LARGE:  # pipes among them, which cannot be read twice
            return onnx.load_model_from_string(file.read())
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return onnx.load_model_from_string(_without_weights(data, 0, len(data), _MODEL))
            except (IndexError, KeyError) as error:
                raise DecodeError("a field is damaged") from error


def _without_weights(data: mmap.mmap, start: int, stop: int, route: Route) -> bytes:
    fields, kept, reference = list(_fields(data, start, stop)), [], b""
    for number, first, body, end in fields:
        inner = route.get(number)
        if number not in route or end - body < _LARGE:
            kept.append(data[first:end])
        elif inner is not None:
            message = _without_weights(data, body, end, inner)
            kept += [_varint(number << 3 | _DELIMITED), _varint(len(message)), message]
        elif sum(other[0] in route for other in fields) == 1:
            reference = _reference(body, end - body)
        else:  # floats that were written in several pieces
            kept.append(data[first:end])
    return b"".join([*kept, reference])  # last, to override a location that the file spells out


def _fields(data: mmap.mmap, at: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, where its contents do, and where it ends."""
    while at < stop:
        tag, body = _read_varint(data, at)
        if tag & 7 == _VARINT:
            end = _read_varint(data, body)[1]
        elif tag & 7 == _DELIMITED:
            length, body = _read_varint(data, body)
            end = body + length
        else:
            end = body + _FIXED_BYTES[tag & 7]
        if end > stop:
            raise DecodeError("a field runs past its end")
        yield tag >> 3, at, body, end
        at = end


def _read_varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for i in range(10):
        value |= (data[at + i] & 0x7F) << 7 * i
        if data[at + i] < 0x80:
            return value, at + i + 1
    raise DecodeError("a number is too long")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _reference(offset: int, length: int) -> bytes:
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in (("location", OWN_FILE), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor.SerializeToString()
