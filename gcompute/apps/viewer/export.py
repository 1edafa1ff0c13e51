"""Labelled sheets of every layer, with no display."""

from pathlib import Path

from gcompute.apps.sheets import sheet
from gcompute.apps.viewer.maps import colours
from gcompute.apps.viewer.session import Session
from gcompute.apps.vision.pictures import save_picture
from gcompute.core.files import file_names


def export(session: Session, folder: Path, only: str | None) -> None:
    layers = session.outcome.layers
    wanted, stems = ([session.find(only)] if only else range(len(layers)), file_names(layer.name for layer in layers))
    folder.mkdir(parents=True, exist_ok=True)
    save_picture(session.outcome.seen, folder / "000-input.png")
    if session.outcome.has_result:
        save_picture(session.outcome.result, folder / "000-result.png")
    for index in wanted:
        session.select_layer(index)
        maps, layer = session.maps.tensor.numpy(), layers[index]
        title = f"{layer.name} ({layer.operators})"
        save_picture(sheet(title, maps, colours(session.colour_map)), folder / f"{index + 1:03}-{stems[index]}.png")
    print(f"Wrote the input and {len(wanted)} sheet{'s' * (len(wanted) > 1)} to {folder}")
