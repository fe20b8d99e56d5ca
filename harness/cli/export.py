"""steerboard export."""

import re
from pathlib import Path
from typing import Annotated

import typer

from harness.errors import SteerboardError

FILES = "Each name ends in .safetensors, .gguf (llama.cpp) or .pt (lm-eval). By default, all that can be."


def export(
    folder: Annotated[Path, typer.Argument(help="The results of a finished run.")],
    row: Annotated[str, typer.Argument(help="One of its methods.")],
    files: Annotated[list[Path] | None, typer.Argument(help=FILES)] = None,
    concept: Annotated[str | None, typer.Option(help="Needed where the run has several.")] = None,
    model: Annotated[str | None, typer.Option(help="Needed where the run has several.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that hold something else.")] = False,
) -> None:
    """Write a row's vectors, at their tuned strength, for other tools."""
    from harness.methods.vector.writing import WRITERS, vectors_of
    from harness.progress import say
    from harness.runner.reopen import open_row

    for file in files or ():
        if file.suffix not in WRITERS:
            raise SteerboardError(f"{file}: the name must end in one of {', '.join(WRITERS)}")
    with open_row(folder, row, concept, model) as (_, fitter, recipe):
        variant = fitter.variant(recipe)
    saved = vectors_of(variant.steering, variant.model)
    about = {"model": fitter.model.spec.title, "row": row, "concept": recipe.concept.name}
    name = re.sub(r"[^\w-]+", "-", " ".join(filter(None, [model, row, concept])))[:200]
    contents = {}
    for file in files or [folder / "exports" / f"{name}{suffix}" for suffix in WRITERS]:
        try:
            contents[file] = WRITERS[file.suffix](saved, variant.model, about)
        except SteerboardError as error:
            if files:
                raise SteerboardError(f"{file}: {error}. Nothing was written.") from None
            say(f"No {file.suffix} file: {error}.")
    try:
        _write(contents, force)
    except OSError as error:
        raise SteerboardError(str(error)) from None


def _write(contents: dict[Path, bytes], force: bool) -> None:
    from harness.escaping import visible

    for file, content in contents.items():
        if file.exists() and not force and file.read_bytes() != content:
            raise SteerboardError(f"{file} holds something else. Choose another name, or add --force.")
    for file, content in contents.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        print(visible(str(file)))
