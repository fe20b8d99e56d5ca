import json
import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import pytest
from made_up import HOSTILE, full_run, sample
from playwright.sync_api import expect, sync_playwright
from tiny import save_tiny

import harness
from harness.escaping import visible
from harness.report.captions import summary
from harness.report.drawing import render as draw
from harness.report.figures import standard_figures
from harness.report.formats import markdown
from harness.report.page import page as render
from harness.report.results import Results
from harness.report.tables import leaderboard_tables
from harness.stats.run import Run
from harness.stats.sections import Section

RUN = full_run()
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is missing: run .ci/programs")


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def html():
    return render(Results(RUN))


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a page offline, and fails the test on any error in it or any request from it."""
    page, problems, file = chromium.new_page(offline=True), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url.startswith((file.as_uri(), "data:")) or problems.append(r.url))

    def opened(text):
        file.write_text(text, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert not problems


def test_the_first_screen_gives_the_result_and_explains_each_column(show, html):
    page = show(html)
    expect(page.locator("#summary")).to_have_text(summary(Results(RUN)))
    headings = page.locator("#leaderboard table").first.locator("thead span").all_inner_texts()
    explained = page.locator(".explanations").first
    assert explained.locator("b").all_inner_texts() == [f"{heading}:" for heading in headings[1:]]
    expect(explained).to_be_in_viewport()
    assert page.locator("#leaderboard .best").count() == 1 and "†" not in page.inner_text("body")


@pytest.mark.parametrize(("metric", "higher_first"), [("fluency", True), ("surprise", False)])
def test_the_leaderboard_sorts_best_first(show, html, metric, higher_first):
    table = show(html).locator("#leaderboard table").first
    means = {row.method: row.mean for row in Results(RUN).rows if row.metric == metric}
    for descending in (higher_first, not higher_first):
        table.get_by_role("button", name=metric).click()
        assert table.locator("tbody th").all_inner_texts() == sorted(means, key=means.get, reverse=descending)


def test_a_table_is_copied_in_each_format_or_else_saved(show, html):
    page = show(html)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    buttons, copied = page.locator(".copy").first, {}
    for kind in ("LaTeX", "Markdown", "CSV"):
        buttons.get_by_role("button", name=kind).click()
        expect(buttons).to_contain_text(f"Copied as {kind}.")
        copied[kind] = page.evaluate("navigator.clipboard.readText()")
    assert copied["Markdown"].startswith(markdown(leaderboard_tables(Results(RUN))[:1]))
    assert copied["LaTeX"].count("\\label{") == 1 and copied["CSV"].startswith("Method,Rank,harmonic,")
    page.evaluate("() => { Object.defineProperty(navigator, 'clipboard', {}); }")  # as on a plain http page
    with page.expect_download() as download:
        buttons.get_by_role("button", name="CSV").click()
    assert download.value.path().read_text("utf-8") == copied["CSV"]


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="run .ci/programs")
@pytest.mark.parametrize("width", [390, 1280])
def test_a_printed_table_is_whole(show, html, tmp_path, width):
    page = show(html)
    page.set_viewport_size({"width": width, "height": 800})
    page.pdf(path=tmp_path / "page.pdf", format="A4", page_ranges="1", margin={"left": "1cm", "right": "1cm"})
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "page.pdf", "-"], text=True)
    lines = [line.split() for line in text.splitlines()]
    assert next(line for line in lines if line[:1] == ["Method"])[-1] == "Strength"
    assert next(line for line in lines if line[:1] == ["diffmean"] and "40" in line)[-1] == "0.35"


def test_the_config_that_the_page_shows_runs_again(show, tmp_path):
    save_tiny(tmp_path / "tiny")
    (tmp_path / "prompts.csv").write_text("instruction\nHi.\nName a fruit.\nCount.\nSay no.\n")
    config = {
        "model": str(tmp_path / "tiny"),
        "judge": "local",
        "system_prompt": 'See /r/paris & "<b>".\nBe brief.',
        "generation": {"max_new_tokens": 4},
        "concepts": ["the sea"],
        "methods": {"baseline": {}, "diffmean": {"strength": {"each": [0.5, 1]}}},
        "tasks": {"mine": {"data": "prompts.csv"}},
    }
    (tmp_path / "first.yaml").write_text(json.dumps(config))
    first = harness.run(tmp_path / "first.yaml")
    page = show((first.folders[0] / "report.html").read_text("utf-8"))
    shown = page.locator("#provenance details", has=page.get_by_text("config", exact=True))
    text = shown.locator("pre").text_content()
    assert shown.locator("button").get_attribute("data-copy") == text and str(tmp_path) not in text
    (tmp_path / "copied.yaml").write_text(text, encoding="utf-8")
    again = harness.run(tmp_path / "copied.yaml", first.folders[0]).run
    assert (again.samples, again.conditions) == (first.run.samples, first.run.conditions)
    expect(page.get_by_role("heading", name="Scores against an option")).to_be_visible()


def test_every_view_and_instruction_has_a_link_and_back_returns(show, html):
    page, views = show(html), []
    steps = [
        lambda: None,
        lambda: page.locator("[name=search]").press_sequentially("prompt"),
        lambda: page.select_option("[name=score]", "fluency"),
        lambda: page.fill("[name=min]", "1"),
        lambda: page.select_option("[name=score]", ""),
        lambda: page.select_option("[name=score]", "concept"),
        lambda: page.click("#next"),
        lambda: page.click("#next"),
        lambda: (page.locator(".item a").nth(1).click(), expect(page.locator(".item")).to_have_count(1)),
    ]

    def view():
        return (
            page.evaluate("location.href"),
            page.inner_text("#matches"),
            page.locator(".item h3").all_inner_texts(),
        )

    for step in steps:
        step()
        views.append(view())
    assert "Page 3" in views[-2][1] and views[-1][2] == views[-2][2][1:2]
    for earlier in reversed(views[:-1]):
        page.go_back()
        expect(page.locator("#matches")).to_have_text(earlier[1])
        assert view() == earlier
    assert page.input_value("[name=search]") == ""
    for linked in (views[4], views[5], *views[-2:]):
        page.goto(linked[0])
        page.reload()
        assert view() == linked


def test_filters_agree_with_the_cards_and_words_are_excluded_or_marked(show, html):
    page = show(html)
    page.select_option("[name=score]", "arithmetic")
    page.fill("[name=min]", "1.67")
    high = sum(s.scores["arithmetic"] > 1.6 for s in RUN.samples)
    expect(page.locator("#matches")).to_contain_text(f"{high} answers")
    page.click("[type=reset]")
    expect(page.locator("#matches")).to_contain_text("160 answers")
    page.fill("[name=search]", '"Question 12" -prompt -Looked (')
    expect(page.locator("#matches")).to_have_text("No answer matches.")
    page.fill("[name=search]", '"Question 12" -prompt -Looked')  # the judge's words exclude nothing
    expect(page.locator("#matches")).to_contain_text("6 answers in 2 comparisons")
    assert set(page.locator("mark").all_inner_texts()) == {"question 12"}


def test_the_focus_follows_a_score_and_is_never_hidden(show, html):
    page = show(html)
    page.set_viewport_size({"width": 390, "height": 800})
    links = page.locator("#leaderboard tbody tr").first.locator("a")
    links.last.focus()
    for _ in range(links.count() - 1):
        page.keyboard.press("Shift+Tab")
        first, focused = (page.locator(s).first.bounding_box() for s in ("#leaderboard tbody th", ":focus"))
        assert first["x"] + first["width"] <= focused["x"] <= 390 - focused["width"]
    page.keyboard.press("Enter")
    expect(page.locator("#filters")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#filters select:focus")).to_be_in_viewport()


def test_six_long_answers_are_even_whole_themed_and_marked_with_their_goal(show):
    samples = [sample(name, 0, {"concept": 1}, answer="word " * 500, goal="suppress") for name in "abcdef"]
    page = show(render(Results(Run("local", samples))))
    boxes = [card.bounding_box() for card in page.locator(".card").all()]
    assert sorted(Counter(box["y"] for box in boxes).values()) == [3, 3]
    assert page.eval_on_selector_all(".item *", "all => all.every(e => e.scrollHeight <= e.offsetHeight + 1)")
    for place in ("#summary", "#concepts tbody th", ".item .caption"):
        expect(page.locator(place)).to_contain_text("to suppress")
    page.emulate_media(color_scheme="dark")
    light = r"all => all.filter(e => getComputedStyle(e).backgroundColor.match(/\d+/)[0] > 128).length"
    assert page.eval_on_selector_all("body, body *", light) == 0


def test_a_legend_holds_whole_names(show):
    models = ["meta-llama/Llama-3.1-8B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    section = standard_figures(Results(full_run(models=models, instructions=2)))[0]
    page = show(draw(section, section.panels, ["svg"])[0].decode())
    frame = page.locator("svg").bounding_box()
    for model in models:
        box = page.get_by_text(model, exact=True).bounding_box()
        assert frame["x"] <= box["x"] and box["x"] + box["width"] <= frame["x"] + frame["width"]


def test_a_score_leads_to_its_answers_beside_the_other_methods(show, html):
    page = show(html)
    page.locator("#concepts tr", has_text="jazz").locator("a").nth(2).click()
    expect(page.locator("#matches")).to_contain_text("20 answers in 20 comparisons")
    expect(page.locator("#filters")).to_be_in_viewport()
    first = page.locator(".item").first
    assert first.locator(".card").count() == 4
    assert first.locator(".match .text").all_inner_texts() == ["diffmean answers question 0"]
    first.locator(".match summary").click()
    expect(first.locator(".match").get_by_text("Looked for jazz in answer 0.")).to_be_visible()
    page.click("#next")
    expect(page.locator(".item h3").first).to_have_text("question 5")


def test_filters_and_search_narrow_the_answers_and_survive_a_reload(show, html):
    page = show(html)
    page.select_option("[name=score]", "fluency")
    page.fill("[name=max]", "0")
    zeros = [s for s in RUN.samples if s.scores["fluency"] == 0]
    expect(page.locator("#matches")).to_contain_text(f"{len(zeros)} answers in")
    page.fill("[name=search]", "PROMPT answers")
    page.reload()
    expect(page.locator("#matches")).to_contain_text(f"{sum(s.method == 'prompt' for s in zeros)} answers in")
    page.click("[type=reset]")
    expect(page.locator("#matches")).to_contain_text("160 answers in")
    expect(page.locator("#sampled")).to_be_hidden()


def test_the_figures_load_and_a_phone_needs_no_sideways_scrolling(show, html):
    page = show(html)
    page.set_viewport_size({"width": 360, "height": 740})
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 10 and all(widths)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_text_stays_text(show):
    text = " ".join(HOSTILE)
    fields = dict.fromkeys(("model", "task", "concept", "answer"), text) | {"reasoning": {text: text}}
    samples = [sample(name, text, {text: 1}, **fields) for name in HOSTILE]
    section = Section(text, text, text, [text], [[text]])
    run = Run(text, samples, notes=[text], provenance={text: text}, sections=[section])
    page = show(render(Results(run)))
    assert page.locator("script").count() == 2 and page.locator("[onerror]").count() == 0
    shown = page.locator("#leaderboard tbody th").all_text_contents()
    assert shown == [visible(name) for name in HOSTILE]
    page.locator("#leaderboard a").nth(7).click()
    expect(page.locator("#matches")).to_contain_text("1 answer in")
    assert page.locator(".match .text").text_content() == visible(text)


def test_a_large_run_shows_whole_instructions_of_every_concept_and_says_so(show, monkeypatch):
    monkeypatch.setattr("harness.report.page.BUDGET", 5000)
    run = replace(RUN, trials=[], samples=[replace(s, scores={"harmonic": 1}) for s in RUN.samples])
    page = show(render(Results(run)))
    expect(page.locator("#sampled")).to_contain_text("random sample: 20 of 160 answers")
    assert page.locator(".card").count() == 20
    assert page.locator("[name=concept] option").all_inner_texts() == ["Any", "bees", "jazz"]
