import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", read(page), flags=re.S)


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("name", ["configuration", "methods", "tuning", "analyses", "tasks"])
def test_the_configs_shown_are_valid(name, tmp_path):
    from harness.config.source import Source
    from harness.runner.check import check_plan
    from harness.runner.plan import read_plan

    blocks = re.findall(r"```yaml\n(.*?)```", read(ROOT / "docs" / f"{name}.md"), re.S)
    blocks = [block for block in blocks if "plugins:" not in block]  # the tests of the guides run those
    assert blocks
    for block in blocks:
        (tmp_path / "shown.yaml").write_text(block, encoding="utf-8")
        source = Source.read(tmp_path / "shown.yaml")
        whole = {"model": "owner/name", "concepts": ["owls"]} | source.data
        rows = {work.row.name.split(" (")[0] for work in check_plan(read_plan(source.holding(whole)))}
        assert rows == source.data["methods"].keys()
