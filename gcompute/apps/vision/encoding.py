"""Writing a video, with the times and the sound of those that it was made from. Needs the `video` extra."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import accumulate, chain, groupby
from typing import IO, Any, NamedTuple

from PIL import Image, ImageOps

from gcompute.apps.vision.videos import opened_video
from gcompute.core.errors import require
from gcompute.core.files import MARK

_TICKS, _SAMPLES = 90_000, 48_000  # a second, of the pictures' clock and of sound
Timed = Iterator[tuple[float, Any, Any]]  # a time, a stream, and a frame for it


class Clip(NamedTuple):
    times: Sequence[float]
    pictures: Iterable[Image.Image]
    video: str | None = None  # where its sound is
    is_whole: bool = False  # so it lasts as long as that video


def write_video(file: IO[bytes], kind: str, clips: Sequence[Clip], size: tuple[int, int]) -> None:
    """H.264 in BT.709 and AAC, one clip after another. Pictures of another shape go between bars."""
    av = require("av", "video")
    lengths, channels = zip(*map(_length_and_channels, clips), strict=True)
    starts = [0.0, *accumulate(lengths)]
    with av.logging.Capture(), av.open(file, "w", format=kind) as container:  # its log is not a reader's damage
        container.metadata["comment"] = MARK
        rate = Fraction(len(clips[0].times) / lengths[0]).limit_denominator(1001) or 1
        stream = container.add_stream("h264", rate, options={"preset": "veryfast", "bf": "0"})
        codec = stream.codec_context
        codec.width, codec.height = (n + n % 2 for n in size)  # as 4:2:0 needs
        codec.time_base, codec.flags = Fraction(1, _TICKS), codec.flags | av.codec.context.Flags.frame_duration
        codec.colorspace = codec.color_primaries = codec.color_trc = codec.color_range = 1  # BT.709, limited
        tracks = [_pictures(clips, starts, stream)]
        for number in range(max(map(len, channels))):
            most = max(counts[number] for counts in channels if number < len(counts))
            layout = "mono" if most == 1 else "5.1" if most >= 6 else "stereo"
            audio = container.add_stream("aac", _SAMPLES, layout=layout, bit_rate=96_000 * min(most, 6))
            tracks.append(_sound(clips, starts, number, audio))
        for _, track, frame in heapq.merge(*tracks, key=lambda timed: timed[0]):
            container.mux(track.encode(frame))
        for track in container.streams:
            container.mux(track.encode())


def _tracks(source: Any) -> list[Any]:
    """Of sound that FFmpeg can decode."""
    return [track for track in source.streams.audio if track.codec_context]


def _length_and_channels(clip: Clip) -> tuple[float, list[int]]:
    """In seconds; and of each track of sound."""
    last = clip.times[-1]
    length = 2 * last - clip.times[-2] if len(clip.times) > 1 else last + 1 / 25
    if clip.video is None:
        return length, []
    with opened_video(clip.video) as source:
        start, duration = (source.start_time or 0) / 1e6, (source.duration or 0) / 1e6
        stated = [end for end in (duration - start, duration) if end > last and clip.is_whole]  # Matroska counts from 0
        return stated[0] if stated else length, [max(track.codec_context.channels, 1) for track in _tracks(source)]


def _pictures(clips: Sequence[Clip], starts: Sequence[float], stream: Any) -> Timed:
    av, codec = require("av", "video"), stream.codec_context
    for clip, start, end in zip(clips, starts, starts[1:], strict=False):
        times = [*(start + time for time in clip.times), end]
        for picture, time, until in zip(clip.pictures, times, times[1:], strict=False):
            frame = av.VideoFrame.from_image(ImageOps.pad(picture.convert("RGB"), (codec.width, codec.height)))
            frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
            frame.time_base, frame.pts = codec.time_base, round(time * _TICKS)
            frame.duration = round(until * _TICKS) - frame.pts
            yield time, stream, frame


def _source_sound(clip: Clip, number: int, start: float, end: float) -> Iterator[Any]:
    """A track's frames, moved to the clip's place. Damage is passed over, as reading the video has reported it."""
    av = require("av", "video")
    with opened_video(clip.video or "") as source, suppress(av.FFmpegError):
        tracks = _tracks(source)
        if number >= len(tracks):
            return
        shift = start - (source.start_time or 0) / 1e6
        for packet in source.demux(tracks[number]):
            with suppress(av.FFmpegError):
                for frame in packet.decode():
                    if frame.pts is not None:
                        frame.pts += round(shift / frame.time_base)
                        if frame.time >= end:
                            return
                    yield frame


def _sound(clips: Sequence[Clip], starts: Sequence[float], number: int, stream: Any) -> Timed:
    """The resampler fills gaps with silence, and drops what overlaps. Only a frame size makes it always run."""
    av, written = require("av", "video"), 0
    for clip, start, end in zip(clips, starts, starts[1:], strict=False):
        frames = _source_sound(clip, number, start, end) if clip.video else iter(())
        for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.rate)):
            keeping_time = {"async": "1", "first_pts": str(written)}
            resampler = av.AudioResampler("fltp", stream.codec_context.layout, _SAMPLES, 1024, keeping_time)
            for source in chain(alike, [None]):
                for frame in resampler.resample(source):
                    frame.time_base, frame.pts, written = Fraction(1, _SAMPLES), written, written + frame.samples
                    yield frame.time, stream, frame
