"""A Run as files: samples.jsonl, and run.json for all the rest."""

import json
import os
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from harness.errors import SteerboardError
from harness.stats.run import Run, Sample

FORMAT = 1
RUN, SAMPLES, LEADERBOARD = "run.json", "samples.jsonl", "leaderboard.json"


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN and infinity are null."""
    try:
        return json.dumps(value, indent=indent, default=_plain, allow_nan=False)
    except ValueError:
        finite = json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)
        return json.dumps(finite, indent=indent)


def run_files(run: Run) -> dict[str, str]:
    described = {"format": FORMAT, **vars(run), "samples": len(run.samples)}
    return {
        SAMPLES: "".join(to_json(sample) + "\n" for sample in run.samples),
        RUN: to_json(described) + "\n",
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


def read_run(folder: Path) -> Run:
    from pydantic import TypeAdapter

    if not folder.is_dir():
        raise SteerboardError(f"{folder} is not a folder. Give the folder that `run` or `score` wrote.")
    refuse_newer(folder)
    description, lines = _read(folder / RUN), _read(folder / SAMPLES).split(b"\n")
    sample = TypeAdapter(Sample)
    samples = [
        _validated(sample, _parsed(line, f"{folder / SAMPLES}:{number}"), f"{folder / SAMPLES}:{number}")
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]
    described = _parsed(description, str(folder / RUN))
    if described.get("samples") != len(samples):
        raise SteerboardError(
            f"{folder / SAMPLES} has {len(samples)} answers, but the run stored {described.get('samples')}. "
            "Run the benchmark again to restore it."
        )
    return _validated(TypeAdapter(Run), described | {"samples": samples}, str(folder / RUN))


def _plain(value: Any) -> Any:
    return vars(value) if is_dataclass(value) else value.tolist()  # NumPy's numbers and arrays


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
