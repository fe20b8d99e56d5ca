"""The files of a results folder: reading a run from them, and writing its reports and exports."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config.resources import BUILTIN
from harness.errors import SteerboardError
from harness.report.captions import caption, explanations, notes, summary
from harness.report.figures import standard_figures
from harness.report.formats import csv_text, latex, markdown, table_csv
from harness.report.tables import concept_tables, equal_cost_tables, leaderboard_tables, section_table
from harness.report.text import file_names, to_json
from harness.report.trade_off import TradeOff
from harness.stats.columns import Difference
from harness.stats.leaderboard import Leaderboard, LeaderboardRow
from harness.stats.run import Run, Sample
from harness.store import FILE

if TYPE_CHECKING:
    import pandas

FORMAT = 1
RUN, SAMPLES, LEADERBOARD = "run.json", "samples.jsonl", "leaderboard.json"
BUILT_IN_STUDY = BUILTIN / "leaderboard"
FIGURE_FORMATS = ("svg", "pdf", "png")


def run_files(run: Run) -> dict[str, str]:
    """samples.jsonl, and run.json for all the rest."""
    described = {"format": FORMAT, **vars(run), "samples": len(run.samples)}
    return {
        SAMPLES: "".join(to_json(sample) + "\n" for sample in run.samples),
        RUN: to_json(described) + "\n",
    }


def leaderboard_files(board: Leaderboard, trade_off: TradeOff | None) -> dict[str, str]:
    from harness.report.page import page

    run, tables = board.run, leaderboard_tables(board) + equal_cost_tables(board, trade_off)
    described, remarks = caption(run), notes(board)
    command = [f"Made by: {run.provenance['command']}"] if "command" in run.provenance else []
    stored = {
        "format": FORMAT,
        "unfinished": run.unfinished,
        "summary": summary(board),
        "caption": described,
        "notes": remarks,
        "rows": board.rows,
        "averages": board.averages,
        "provenance": run.provenance,
    }
    sentences = [summary(board), described, *explanations(tables), *remarks, *command]
    return {
        LEADERBOARD: to_json(stored, indent=1) + "\n",
        "leaderboard.md": markdown(tables, sentences),
        "leaderboard.tex": latex(replace(tables[0], name="leaderboard"), described, remarks),
        "leaderboard.csv": _records_csv(run, LeaderboardRow, board.rows + board.averages),
        "report.html": page(board, trade_off),
    }


def table_and_figure_files(board: Leaderboard, trade_off: TradeOff | None) -> dict[str, str | bytes]:
    """Every table and figure in a file of its own, and all paired differences."""
    from harness.report.drawing import render

    run = board.run
    differences = [each for column in board.columns + board.average_columns for each in column.differences]
    files: dict[str, str | bytes] = {"differences.csv": _records_csv(run, Difference, differences)}
    sections = [*standard_figures(board), *([trade_off.figure()] if trade_off else []), *run.sections]
    ranking = leaderboard_tables(board) + equal_cost_tables(board, trade_off)
    tables = ranking + concept_tables(board) + [section_table(run, each) for each in sections if each.rows]
    for name, table in zip(file_names(table.name for table in tables), tables, strict=True):
        files[f"tables/{name}.md"] = markdown([table])
        described = caption(run) if table in ranking else ""
        files[f"tables/{name}.tex"] = latex(replace(table, name=name), described)
        files[f"tables/{name}.csv"] = table_csv(table, run.unfinished)
    drawn = [section for section in sections if section.panels]
    for name, section in zip(file_names(section.name for section in drawn), drawn, strict=True):
        images = render(section, section.panels, FIGURE_FORMATS, run.unfinished)
        files |= {f"figures/{name}.{kind}": image for kind, image in zip(FIGURE_FORMATS, images, strict=True)}
    return files


def _records_csv(run: Run, kind: type, records: Sequence[Any]) -> str:
    rows = [
        [to_json(v) if isinstance(v, dict | list) else v for v in vars(each).values()] for each in records
    ]
    return csv_text([field.name for field in fields(kind)], rows, run.unfinished)


def samples_frame(run: Run) -> "pandas.DataFrame":
    """A row per answer. The score `x` is the column `scores.x`, since two scores share a field's name."""
    import pandas

    records = []
    for sample in run.samples:
        record: dict[str, object] = {}
        for name, value in vars(sample).items():
            if isinstance(value, dict):
                record |= {f"{name}.{key}": _storable(each) for key, each in value.items()}
            elif name != "audited":
                record[name] = _storable(value)
        records.append(record)
    frame = pandas.DataFrame(records)
    if run.unfinished:
        frame["unfinished"] = True
    return frame.astype({name: float for name in frame if name.startswith(("scores.", "audited."))})


def _storable(value: object) -> object:
    """Arrow holds UTF-8, which has no half of a surrogate pair."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def alpaca_eval_files(run: Run) -> dict[str, str]:
    """AlpacaEval takes one answer an instruction, so each row, task, concept, seed and sample gets a file."""
    outputs = defaultdict(list)
    generating = {(s.model, s.task) for s in run.samples if s.answer}
    several_seeds = len({s.seed for s in run.samples}) > 1
    for s in run.samples:
        if (s.model, s.task) in generating:
            parts = [s.model, s.method, s.concept, s.sample, several_seeds and f"seed {s.seed}"]
            generator = " ".join(str(part) for part in [*parts, run.unfinished and "unfinished"] if part)
            output = {
                "instruction": s.instruction,
                "output": s.answer,
                "generator": generator,
                "dataset": s.task,
            }
            outputs[s.task, s.model, s.method, s.concept, s.sample, s.seed].append(output)
    names = file_names(f"{each[0]['dataset']} {each[0]['generator']}" for each in outputs.values())
    return {
        f"alpaca_eval/{name}/model_outputs.json": to_json(each, indent=1) + "\n"
        for name, each in zip(names, outputs.values(), strict=True)
    }


def write_files(folder: Path, files: Mapping[str, str | bytes]) -> None:
    """Replaces no file until all are on disk, and never leaves one half written."""
    drafts = {name: (folder / name).with_name(f".{Path(name).name}.{os.getpid()}.tmp") for name in files}
    try:
        try:
            for name, content in files.items():
                drafts[name].parent.mkdir(parents=True, exist_ok=True)
                drafts[name].write_bytes(content.encode() if isinstance(content, str) else content)
            for name, draft in drafts.items():
                draft.replace(folder / name)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise SteerboardError(f"Cannot write the reports to {folder}: {error.strerror}.") from error


def refuse_newer(folder: Path) -> None:
    for path in (folder / RUN, folder / LEADERBOARD):
        try:
            version = json.loads(path.read_bytes())["format"]
        except (OSError, ValueError, KeyError, TypeError):
            continue  # a damaged report is simply written again
        if isinstance(version, int) and version > FORMAT:
            raise SteerboardError(
                f"{path} has format {version}, and this Steerboard reads format {FORMAT}. Upgrade Steerboard."
            )


def results_folder(given: Path, beside: Path = Path()) -> Path:
    """The name `leaderboard` stands for the built-in study, unless a folder of that name holds a run."""
    folder = beside / given
    holds_run = any((folder / name).exists() for name in (RUN, FILE))
    return BUILT_IN_STUDY if given == Path(BUILT_IN_STUDY.name) and not holds_run else folder


def read_run(folder: Path) -> Run:
    from pydantic import TypeAdapter

    if not (folder / RUN).exists() and (nearby := _run_near(folder)):
        raise SteerboardError(f"{folder} is not the folder of a run. Did you mean {nearby}?")
    if not folder.is_dir():
        raise SteerboardError(f"{folder} is not a folder. Give the folder that `run` or `score` wrote.")
    refuse_newer(folder)
    description, lines = _read(folder / RUN), _read(folder / SAMPLES).split(b"\n")
    sample = TypeAdapter(Sample)
    places = {f"{folder / SAMPLES}:{number}": line for number, line in enumerate(lines, 1) if line.strip()}
    samples = [_validated(sample, _parsed(line, place), place) for place, line in places.items()]
    described = _parsed(description, str(folder / RUN))
    if described.get("samples") != len(samples):
        raise SteerboardError(
            f"{folder / SAMPLES} has {len(samples)} answers, but the run stored {described.get('samples')}. "
            "Run the benchmark again to restore it."
        )
    return _validated(TypeAdapter(Run), described | {"samples": samples}, str(folder / RUN))


def _run_near(path: Path) -> Path | None:
    """The results of a config, or a run inside a project or its `results`."""
    folders = [path.parent / "results" / path.stem, *sorted(path.glob("results/*")), *sorted(path.glob("*"))]
    return next((folder for folder in folders if (folder / RUN).is_file()), None)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SteerboardError(
            f"Cannot read {path}: {error.strerror}. A finished `run` or `score` writes it."
        ) from error


def _parsed(text: bytes, where: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise SteerboardError(f"{where}: not valid JSON ({error}).") from error
    if not isinstance(value, dict):
        raise SteerboardError(f"{where}: expected a JSON object.")
    return value


def _validated(adapter: Any, value: dict[str, Any], where: str) -> Any:
    from pydantic import ValidationError

    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        raise SteerboardError(f"{where}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
