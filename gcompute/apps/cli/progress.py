"""Bars on a terminal's standard error."""

import sys


class Bars:
    """They show only while there is something to wait for."""

    def __init__(self) -> None:
        from rich import console, progress  # slow to import

        terminal = console.Console(stderr=True)
        self._display = progress.Progress(
            *progress.Progress.get_default_columns(),
            progress.MofNCompleteColumn(),
            console=terminal,
            transient=True,
            disable=not terminal.is_terminal,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=4,
        )
        self._shaders = self._display.add_task("Compiling shaders", visible=False)
        self._items: progress.TaskID | None = None

    def compiling(self, done: int, total: int) -> None:
        self._display.update(self._shaders, completed=done, total=total, visible=done < total)
        if done < total:
            self._display.start()
        elif self._items is None:
            self.close()

    def expect(self, total: int) -> None:
        self._items = self._display.add_task("Running", total=total)
        self._display.start()

    def advance(self) -> None:
        if self._items is not None:
            self._display.advance(self._items)

    def close(self) -> None:
        if self._display.live.is_started:
            self._display.stop()
