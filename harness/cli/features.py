"""steerboard features: finds the SAE features that stand for a concept."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.cli.run import DEFAULT_CONFIG
from harness.errors import SteerboardError, did_you_mean

if TYPE_CHECKING:
    from harness.config.source import Source
    from harness.methods.sae.cards import Card

NEURONPEDIA = "https://www.neuronpedia.org"


def features(
    concept: Annotated[str, typer.Argument(help="One of the config's concepts, or any name.")],
    config: Annotated[
        Path | None, typer.Option(help="Gives the model, examples and SAE. By default, benchmarks.yaml.")
    ] = None,
    row: Annotated[str | None, typer.Option(help="The config's row whose SAE to use.")] = None,
    model: Annotated[str | None, typer.Option(help="A model to use, with no config.")] = None,
    sae: Annotated[str | None, typer.Option(help="A folder, file or hub path; may hold {layer}.")] = None,
    layer: Annotated[list[int] | None, typer.Option(help="May be repeated.")] = None,
    top: Annotated[int, typer.Option(min=1, max=100, help="Features to show for each layer.")] = 5,
    label: Annotated[str | None, typer.Option(help="An LLM in judges/, or its YAML, to label them.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Keeps a trained SAE. By default, the run's folder.")
    ] = None,
    neuronpedia: Annotated[str | None, typer.Option(help="Search this Neuronpedia model instead.")] = None,
    source: Annotated[list[str] | None, typer.Option(help="Only this Neuronpedia source.")] = None,
    url: Annotated[str, typer.Option(help="Neuronpedia's address.")] = NEURONPEDIA,
) -> None:
    """Rank an SAE's features on a concept. Each is shown with its strongest texts and promoted tokens."""
    from harness.config import templates
    from harness.config.source import Source
    from harness.judges import load_writer
    from harness.methods.sae.cards import write_labels

    if source and not neuronpedia:
        raise SteerboardError("--source needs --neuronpedia, with a model's id such as llama3.1-8b-it")
    if neuronpedia and any((config, row, model, sae, layer)):
        raise SteerboardError("--neuronpedia searches its own SAEs: choose among them with --source")
    if config and model:
        raise SteerboardError("give either --config or --model")
    writer = load_writer(Source(label, keys=("--label",))) if label else None
    if neuronpedia:
        from harness.methods.sae.neuronpedia import search

        cards = search(concept, neuronpedia, source or (), top, url)
    else:
        alone: dict[str, Any] = {
            "model": model,
            "judge": "none",
            "concepts": [concept],
            "methods": {"baseline": {}},
        }
        matrix = Source(alone) if model else Source.read(config or DEFAULT_CONFIG)
        cards = _ranked(matrix, concept, row, sae, layer or [], top, out)
    if writer:
        write_labels(cards, writer, templates.load("feature_label", config.parent if config else Path.cwd()))
    typer.echo("\n\n".join(map(str, cards)) or "No feature was found.")


def _ranked(
    matrix: Source, name: str, row: str | None, sae: str | None, layers: list[int], top: int, out: Path | None
) -> list[Card]:
    from harness.api import folder_for, own_folder, plan_for
    from harness.config.source import Source
    from harness.data.concepts import load_concepts
    from harness.methods.sae import Sae
    from harness.runner.check import check_plan
    from harness.runner.models import LazyModel

    plan, _ = plan_for(matrix, folder_for(matrix, out))
    subject, rows = plan.subjects[0], dict[str, Any]()
    for line in check_plan(plan):
        for part in line.examples[0].methods:
            if isinstance(part, Sae):
                rows.setdefault(line.row.name, part)
    if row and row not in rows:
        raise SteerboardError(f"the config has no SAE row '{row}'. {did_you_mean(row, rows)}")
    method = rows[row] if row else next(iter(rows.values()), Sae())
    method = method.changed(Source({"sae": sae})) if sae else method
    known = {concept.name.casefold(): concept for concept in subject.concepts}
    concept = known.get(name.strip().casefold()) or load_concepts(Source([name], matrix.file))[0]
    with own_folder(folder_for(matrix, out)) as store:
        model = LazyModel(subject.spec, plan.config, store)
        own = [index for index, _ in method.places()]
        chosen = sorted(set(map(model.layer, layers or own)))
        model.places |= {(index, method.module) for index in chosen}
        from harness.methods.sae.describing import describe

        return [card for index in chosen for card in describe(method, model.loaded, concept, index, top)]
