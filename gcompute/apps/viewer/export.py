"""Labelled sheets of every layer, with no display."""

from pathlib import Path

from gcompute.apps.sheets import sheet
from gcompute.apps.viewer.maps import colours
from gcompute.apps.viewer.session import Session
from gcompute.apps.vision.pictures import save_picture
from gcompute.core.files import file_names, refuse_overwriting


def export(session: Session, folder: Path, only: str | None, also_read: list[Path]) -> None:
    layers, pictures = session.outcome.layers, {folder / "000-input.png": session.outcome.seen}
    wanted = [session.find(only)] if only else range(len(layers))
    stems = file_names(layer.name for layer in layers)
    sheets = {folder / f"{index + 1:03}-{stems[index]}.png": index for index in wanted}
    if session.outcome.has_result:
        pictures[folder / "000-result.png"] = session.outcome.result
    refuse_overwriting([*pictures, *sheets], [*session.files, *also_read])
    folder.mkdir(parents=True, exist_ok=True)
    for path, picture in pictures.items():
        save_picture(picture, path)
    for path, index in sheets.items():
        session.select_layer(index)
        title = f"{layers[index].name} ({layers[index].operators})"
        save_picture(sheet(title, session.maps.tensor.numpy(), colours(session.colour_map)), path)
    count = "1 sheet" if len(sheets) == 1 else f"{len(sheets)} sheets"
    print(f"Wrote the input and {count} to {folder}")
