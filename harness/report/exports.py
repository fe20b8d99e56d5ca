"""A run's answers in the formats of other tools."""

from collections import defaultdict
from typing import TYPE_CHECKING

from harness.report.storage import to_json
from harness.report.text import file_names
from harness.stats.run import Run

if TYPE_CHECKING:
    import pandas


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
    return frame.astype({name: float for name in frame if name.startswith(("scores.", "audited."))})


def parquet_file(run: Run) -> dict[str, bytes]:
    return {"answers.parquet": samples_frame(run).to_parquet(index=False)}


def alpaca_eval_files(run: Run) -> dict[str, str]:
    """AlpacaEval takes one answer an instruction, so each row, task, concept and sample gets a file."""
    outputs = defaultdict(list)
    generating = {(s.model, s.task) for s in run.samples if s.answer}
    for s in run.samples:
        if (s.model, s.task) in generating:
            generator = f"{s.model} {s.method} {s.concept}" + (f" {s.sample}" if s.sample else "")
            output = {
                "instruction": s.instruction,
                "output": s.answer,
                "generator": generator,
                "dataset": s.task,
            }
            outputs[s.task, s.model, s.method, s.concept, s.sample].append(output)
    names = file_names(f"{each[0]['dataset']} {each[0]['generator']}" for each in outputs.values())
    return {
        f"alpaca_eval/{name}/model_outputs.json": to_json(each, indent=1) + "\n"
        for name, each in zip(names, outputs.values(), strict=True)
    }


def _storable(value: object) -> object:
    """Arrow holds UTF-8, which has no half of a surrogate pair."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
