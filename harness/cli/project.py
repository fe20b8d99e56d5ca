"""steerboard init, list, schema and check: starting a project, and extending it."""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.errors import SteerboardError

Plugins = Annotated[list[str] | None, typer.Option("--plugin", help="A plugin file or module to load first.")]
STARTER = Path(__file__).resolve().parents[1] / "starter"


def init(folder: Annotated[Path, typer.Argument()] = Path()) -> None:
    """Write a starter project. It has a method, a small matrix, and a config for the leaderboard."""
    files = sorted(file for file in STARTER.iterdir() if file.is_file())
    schema_file = folder / "steerboard.schema.json"
    if taken := [path for path in (*(folder / file.name for file in files), schema_file) if path.exists()]:
        raise SteerboardError(f"{taken[0]} exists already, so nothing was written")
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)
    schema_file.write_text(_schema([str(folder / "my_method.py")]), encoding="utf-8")
    print(f"Wrote {', '.join(str(folder / file.name) for file in (*files, schema_file))}.")
    print(f"Next{'' if folder == Path() else f', in {folder}'}: steerboard run")
    print("To rank your method among the published ones: steerboard run compare.yaml")


def list_(
    name: Annotated[str | None, typer.Argument(help="Show this entry's options in full.")] = None,
    plugin: Plugins = None,
) -> None:
    """Show what a config can name, such as methods and tasks."""
    from harness.catalog import entries
    from harness.errors import did_you_mean

    _load(plugin)
    found = entries(Path.cwd())
    chosen = [entry for entry in found if name in (None, entry.name)]
    if not chosen:
        raise SteerboardError(f"nothing is called '{name}'. {did_you_mean(name, [e.name for e in found])}")
    for kind in dict.fromkeys(entry.kind for entry in chosen):
        print(f"{kind}:")
        for entry in (entry for entry in chosen if entry.kind == kind):
            print(f"  {entry.name:<22}{entry.summary}".rstrip())
            if name:
                print("".join(f"    {option}\n" for option in entry.options), end="")
            elif entry.options:
                print(f"  {'':<22}options: {', '.join(option.name for option in entry.options)}")


def schema(plugin: Plugins = None) -> None:
    """Print the config's JSON Schema, which gives editors completion."""
    print(_schema(plugin))


def check(
    name: Annotated[str, typer.Argument(metavar="METHOD")],
    options: Annotated[str, typer.Option(help="Its options, as JSON.")] = "{}",
    model: Annotated[str, typer.Option()] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    plugin: Plugins = None,
) -> None:
    """Test a method against the rules of caching and batching."""
    from harness.conformance import check_method
    from harness.errors import attempt, or_raise

    _load(plugin)
    try:
        given: Any = json.loads(options)
    except ValueError as error:
        raise SteerboardError(f"--options is not JSON: {error}") from None
    for rule in or_raise(attempt(check_method, name, given, model)):
        print(f"ok: {rule}")


def _schema(plugins: list[str] | None) -> str:
    from harness.catalog import json_schema

    _load(plugins)
    return json.dumps(json_schema(), indent=1)


def _load(plugins: list[str] | None) -> None:
    from harness.config.plugins import load_plugins
    from harness.config.source import Source

    load_plugins(Source(plugins or []))
