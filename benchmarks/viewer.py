"""The viewer at 1280x720 on a still picture, driven by real events. Needs a display (or xvfb-run) and xdotool."""

import subprocess
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from benchmarks.common import model_stem, show
from gcompute import Device
from gcompute.apps.viewer.session import Session
from gcompute.apps.viewer.window import Window, glfw
from gcompute.apps.vision.options import Preprocessing
from gcompute.apps.vision.pictures import generated_picture

_SECONDS = 3
_KEYS = "Left", "Right", "Next", "Prior"  # a script that is cut short may leave one down
_BROWSING = {
    "moving the cursor": "mousemove_relative 7 5 sleep 0.01 mousemove_relative -- -7 -5",
    "zooming": "click --repeat 6 --delay 10 4 click --repeat 6 --delay 10 5",
    "changing channel": "key Right sleep 0.01 key Right sleep 0.01 key Left",
    "changing layer": "key Next sleep 0.01 key Next sleep 0.01 key Prior",
    "idle": "sleep 1",
}


def _measure(window: Window, session: Session, script: str) -> list[float]:
    session.enlarged = False
    x, y = glfw.get_window_pos(window.handle)
    subprocess.run(["xdotool", "mousemove", str(x + 700), str(y + 340), "keyup", *_KEYS], check=True)
    for _ in range(2000):  # let earlier events drain: ImGui takes one key a frame
        drawn = window.frames
        window.turn(session, 0.2)
        if window.frames == drawn:
            break
    with subprocess.Popen(["xdotool", *f"{script} sleep 0.01 ".split() * 400]) as events:
        frames, runs, start, cpu = window.frames, session.runs, time.perf_counter(), time.process_time()
        while (elapsed := time.perf_counter() - start) < _SECONDS:
            window.turn(session)
        events.terminate()
    return [(window.frames - frames) / elapsed, 100 * (time.process_time() - cpu) / elapsed, session.runs - runs]


def run(devices: list[Device], options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder, Window((1280, 720)) as window:
        generated_picture().save(still := Path(folder, "still.png"))
        glfw.focus_window(window.handle)
        session = Session(window.device, Preprocessing())
        session.open([Path(f"{model_stem('mobilenetv2')}.onnx"), still])
        session.select_layer(3)
        rows = [[name, *_measure(window, session, script)] for name, script in _BROWSING.items()]
        show(f"The viewer on {window.device.info}", ["doing", "frames a second", "% of a core", "network runs"], rows)
