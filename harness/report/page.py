"""report.html: one file that needs no network."""

import json
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from harness.report.board import Board
from harness.report.browser import browser_data
from harness.report.caption import caption, notes
from harness.report.charts import charts
from harness.report.storage import to_json
from harness.report.table import section_table
from harness.report.tables import concept_table, leaderboard_tables
from harness.report.text import counted, visible
from harness.stats.leaderboard import judge_label
from harness.stats.sections import Section

ASSETS = Path(__file__).parent / "assets"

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
    as_table=section_table,
    counted=counted,
)


def fragment(board: Board) -> str:
    """The tables alone, for a notebook."""
    return _templates.get_template("notebook.html").render(_summary(board))


def page(board: Board) -> str:
    run = board.run
    script = "\n".join((ASSETS / name).read_text("utf-8") for name in ("sort.js", "browser.js"))
    provenance = json.loads(to_json(run.provenance))
    return _templates.get_template("page.html").render(
        _summary(board),
        models=list(dict.fromkeys(sample.model for sample in run.samples)),
        judge=judge_label(run),
        counts={
            "method": len({sample.method for sample in run.samples}),
            "concept": len({sample.concept for sample in run.samples}),
            "answer": len(run.samples),
        },
        figures=[(section, _images(section)) for section in charts(board)],
        analyses=[(section, _images(section)) for section in run.sections],
        concepts=[concept_table(board, column) for column in board.headlines],
        provenance={
            key: value if isinstance(value, str) else _yaml(value) for key, value in provenance.items()
        },
        data=Markup(to_json(browser_data(run)).replace("<", "\\u003c")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _summary(board: Board) -> dict[str, object]:
    return {"tables": leaderboard_tables(board), "caption": caption(board.run), "notes": notes(board)}


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True).removesuffix("...\n").rstrip()


def _images(section: Section) -> list[tuple[str, str]]:
    """An image for each panel, so that they can reflow on a narrow screen."""
    from harness.report.figures import render

    return [
        (panel.title, b64encode(render(section, [panel], ["svg"])[0]).decode()) for panel in section.panels
    ]
