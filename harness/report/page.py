"""report.html: one file that needs no network."""

import json
import random
from base64 import b64encode
from collections import defaultdict
from hashlib import sha256
from itertools import zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from harness.escaping import visible
from harness.phrases import counted
from harness.report.captions import caption, explanations, marked, notes, summary
from harness.report.figures import standard_figures
from harness.report.formats import Table, latex, markdown, table_csv
from harness.report.tables import concept_tables, equal_cost_tables, leaderboard_tables, section_table
from harness.report.text import to_json
from harness.report.trade_off import TradeOff
from harness.stats.leaderboard import Leaderboard, judge_label
from harness.stats.metrics import in_column_order, metric_of
from harness.stats.run import Run, Sample
from harness.stats.sections import Section

ASSETS = Path(__file__).parent / "assets"
BUDGET = 8_000_000  # characters of answers, beyond which the page holds a sample
OVERHEAD = 200  # of an answer's names and scores

_templates = Environment(
    loader=FileSystemLoader(ASSETS),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: visible(value) if type(value) is str else value,
)
_templates.filters.update(
    query=lambda filters: urlencode({key: visible(value) for key, value in filters.items()}),
    counted=counted,
)


def fragment(board: Leaderboard) -> str:
    """The result and the tables alone, for a notebook."""
    tables = leaderboard_tables(board)
    return _templates.get_template("notebook.html").render(
        summary=summary(board),
        tables=tables,
        sentences=[*explanations(tables), caption(board.run), *notes(board)],
    )


def page(board: Leaderboard, trade_off: TradeOff | None = None) -> str:
    run = board.run
    script = "\n".join((ASSETS / name).read_text("utf-8") for name in ("tables.js", "answers.js"))
    tables = leaderboard_tables(board) + equal_cost_tables(board, trade_off)
    figures = standard_figures(board)
    if trade_off:
        figures.insert(1, trade_off.figure())
    models = run.names("model")
    described = caption(run)

    def copies(table: Table) -> dict[str, str]:
        sentence = described if table in tables else ""
        return {
            "LaTeX": latex(table, sentence),
            "Markdown": markdown([table], [sentence]),
            "CSV": table_csv(table, run.unfinished),
        }

    return _templates.get_template("page.html").render(
        title=marked(run, ", ".join(models) if len(models) < 3 else counted(len(models), "model")),
        summary=summary(board),
        judge=", ".join(judge_label(run) if name == run.judge else name for name in run.judges_used),
        counts={
            "method": len(run.names("method")),
            "concept": len(run.names("concept")),
            "answer": len(run.samples),
        },
        tables=_with_new_explanations(tables),
        caption=described,
        notes=notes(board),
        copies=copies,
        figures=[_figure(run, section) for section in figures],
        analyses=[_figure(run, section) for section in run.sections],
        concepts=concept_tables(board),
        provenance={key: _as_text(value) for key, value in json.loads(to_json(run.provenance)).items()},
        data=Markup(to_json(_browser_data(run)).replace("<", "\\u003c")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _with_new_explanations(tables: list[Table]) -> list[tuple[Table, list[str]]]:
    """Each table, with a sentence on each kind of column that no earlier table has."""
    explained, seen = [], set[str]()
    for table in tables:
        new = [sentence for sentence in explanations([table]) if sentence not in seen]
        explained.append((table, new))
        seen.update(new)
    return explained


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True).removesuffix("...\n").rstrip()


def _figure(run: Run, section: Section) -> dict[str, Any]:
    """An image for each panel, so that they can reflow on a narrow screen."""
    from harness.report.drawing import render

    images = [
        (panel.title, b64encode(render(section, [panel], ["svg"], run.unfinished)[0]).decode())
        for panel in section.panels
    ]
    return {"section": section, "images": images, "table": section_table(run, section)}


def _browser_data(run: Run) -> dict[str, Any]:
    """The answers, grouped by instruction."""
    items: dict[tuple[str, ...], list[Sample]] = defaultdict(list)
    for sample in run.samples:
        items[sample.model, sample.task, sample.concept, sample.instruction].append(sample)
    kept = _within_budget(items)
    names = in_column_order({name: None for sample in run.samples for name in sample.scores})
    return {
        "total": len(run.samples),
        "scores": [visible(name) for name in names],
        "meanings": {visible(name): visible(metric_of(run, name).description) for name in names},
        "items": [_item(key, samples) for key, samples in items.items() if key in kept],
    }


def _item(key: tuple[str, ...], samples: list[Sample]) -> dict[str, Any]:
    return {
        **dict(zip(("model", "task", "concept", "instruction"), map(visible, key), strict=True)),
        "id": sha256(to_json(key).encode()).hexdigest()[:10],  # so that its link outlives a rerun
        "suppress": samples[0].goal == "suppress",
        "answers": [_answer(sample) for sample in samples],
    }


def _within_budget(items: dict[tuple[str, ...], list[Sample]]) -> set[tuple[str, ...]]:
    """Whole instructions, drawn at random from each model, task and concept in turn."""
    keys = list(items)
    random.Random(0).shuffle(keys)
    strata = defaultdict(list)
    for key in keys:
        strata[key[:3]].append(key)
    kept, room = set(), BUDGET
    for key in (key for turn in zip_longest(*strata.values()) for key in turn if key):
        if room <= 0:
            break
        kept.add(key)
        texts = [text for s in items[key] for text in (s.answer, s.thinking or "", *s.reasoning.values())]
        room -= len(key[3]) + sum(map(len, texts)) + OVERHEAD * len(items[key])
    return kept


def _answer(sample: Sample) -> dict[str, Any]:
    remarks = {
        **{f"Judge on {name}": text for name, text in sample.reasoning.items()},
        **{f"Why {name} is unscored": text for name, text in sample.unscored.items()},
        "Audit": ", ".join(f"{n} {v:.3g}" for n, v in (sample.audited or {}).items() if v is not None),
        "The model's thinking": sample.thinking,
    }
    return {
        "method": visible(sample.method),
        "sample": sample.sample,
        "seed": sample.seed,
        "text": visible(sample.answer),
        "cut": sample.finish_reason == "length",
        "scores": {visible(name): value and round(value, 6) for name, value in sample.scores.items()},
        "remarks": [[visible(title), visible(text)] for title, text in remarks.items() if text],
    }
