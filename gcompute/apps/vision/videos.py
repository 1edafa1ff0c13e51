"""Reading videos as a player shows them. Needs the `video` extra."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from gcompute.core.errors import require

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
)
_SLACK = 1.0  # seconds by which a file's times may disagree
_DAMAGE = "CRC mismatch", "error while decoding"  # what decoders only log; their other errors can be harmless
_UNSPECIFIED, _BT709, _HDR_CURVES, _BT2020 = 2, 1, (16, 18), 9  # H.273's numbers; the curves are PQ and HLG
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # the ID of that part of its header
_TO_SDR = "out_primaries=bt709:out_transfer=bt709:out_color_matrix=bt709:intent=perceptual"


class Frame(NamedTuple):
    time: float  # seconds from the start of the file
    decoded: Any  # PyAV's
    pixel_aspect: Fraction | None = None

    def picture(self) -> Image.Image:
        """In RGB, with square pixels, and upright."""
        frame = self.decoded
        is_hd = frame.width >= 1280 or frame.height > 576  # players take an untagged one of these as BT.709
        matrix = _BT709 if frame.colorspace == _UNSPECIFIED and is_hd else None
        picture = frame.to_image(width=max(round(frame.width * (self.pixel_aspect or 1)), 1), src_colorspace=matrix)
        if (display := frame.side_data.get("DISPLAYMATRIX")) is None:
            return picture
        a, b, _, c, d = np.frombuffer(display, np.int32)[:5].tolist()  # (x, y) goes to (ax + cy, bx + dy)
        if abs(b) > abs(a):
            picture, a, d = picture.transpose(Image.Transpose.TRANSPOSE), c, b
        picture = ImageOps.mirror(picture) if a < 0 else picture
        return ImageOps.flip(picture) if d < 0 else picture


@contextmanager
def opened_video(path: str | Path) -> Iterator[Any]:
    av = require("av", "video")
    try:
        # An open file, so that a name is never taken for a URL, nor a playlist followed to one.
        with open(path, "rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise ValueError(f"{path} holds no video frames")
            yield container
    except av.FFmpegError as error:
        raise ValueError(f"{path} cannot be read as a video: {error.strerror}") from error


def rate_and_length(path: str | Path) -> tuple[float, int]:
    """Frames a second, and about how many there are."""
    with opened_video(path) as container:
        stream = container.streams.video[0]
        rate = float(stream.average_rate or 25)
        return rate, stream.frames or round((container.duration or 0) / 1e6 * rate)


def read_frames(path: str | Path) -> Iterator[Frame]:
    """All that can be decoded, at rising times. After the last, any damage is raised."""
    with opened_video(path) as container:
        stream, graph, start = container.streams.video[0], None, (container.start_time or 0) / 1e6
        time, interval = -np.inf, 1 / float(stream.guessed_rate or 25)
        for frame in _decoded(container, path):
            ticks = frame.best_effort_timestamp
            stated = time + interval if ticks is None else float(ticks * stream.time_base) - start
            if stated < time - _SLACK:  # its clock has been set back
                start, stated = start + stated - time - interval, time + interval
            time = max(stated if stated > time else time + interval / 2, 0)
            if frame.color_trc in _HDR_CURVES or frame.color_primaries == _BT2020:
                graph = graph or _tone_mapper(frame)
                graph.vpush(frame)
                frame = graph.vpull()
            yield Frame(round(time, 6), frame, stream.sample_aspect_ratio)
        if time < 0:
            raise ValueError(f"{path} holds no video frames")


def _tone_mapper(frame: Any) -> Any:
    graph = require("av.filter", "video").Graph()
    steps = graph.add_buffer(template=frame), graph.add("scale", _TO_SDR), graph.add("format", "rgb24")
    graph.link_nodes(*steps, graph.add("buffersink")).configure()
    return graph


def _decoded(container: Any, path: str | Path) -> Iterator[Any]:
    """FFmpeg passes over most damage, and tells of it by a flag, an error or a line in its log."""
    av, stream, errors, end = require("av", "video"), container.streams.video[0], [], 0.0
    stream.codec_context.thread_type, level = "AUTO", av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    with av.logging.Capture(local=False) as log:
        try:
            for packet in container.demux():
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.is_corrupt:
                    errors.append("a packet is corrupt")
                try:
                    frames = packet.decode() if packet.stream.index == stream.index else []
                except av.FFmpegError as error:
                    errors.append(error.strerror)
                    continue
                errors += ["a frame is corrupt" for frame in frames if frame.is_corrupt]
                yield from frames
        finally:
            if stream.codec_context.is_open:
                stream.codec_context.flush_buffers()  # its threads must not be logging while it is freed
            av.logging.set_level(level)
    errors += [text.strip() for _, who, text in log if who == container.format.name or any(w in text for w in _DAMAGE)]
    if 0 < end < (container.duration or 0) / 1e6 - _SLACK:
        raise ValueError(f"{path} is cut short")
    if errors or not _is_whole(container.format.name, np.memmap(path, mode="r")):
        raise ValueError(f"{path} is damaged or cut short: {errors[0] if errors else 'packets are missing'}")


def _is_whole(container: str, data: np.ndarray) -> bool:
    """For the containers in which FFmpeg skips to the next good packet, or stops, without a word."""
    if container == "mpegts":  # packets of one of three sizes, each with a byte to mark it
        layouts = (188, 0), (192, 4), (204, 0)
        return any(len(data) % size == 0 and (data[mark::size] == 0x47).all() for size, mark in layouts)
    if container == "ogg":  # the last page has a flag
        return bool(int.from_bytes(data[-(2**16) :].tobytes().rpartition(b"OggS")[2][1:2]) & 4)
    if container == "asf":  # the header gives the packets' count and size, and none starts with zeros
        start = int.from_bytes(data[16:24].tobytes(), "little")
        count, size = struct.unpack_from("<40xQ28xI", data, data[:start].tobytes().index(_ASF_PROPERTIES) + 16)
        packets = data[start + 50 :][: count * size]
        return len(packets) == count * size and bool(packets.reshape(count, size)[:, :4].any(1).all())
    return True
