import shutil
from dataclasses import replace

import pytest
from made_up import HOSTILE, full_run, sample
from playwright.sync_api import expect, sync_playwright

from harness.report import browser
from harness.report.page import page as render
from harness.report.results import Results
from harness.report.text import visible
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


def test_the_leaderboard_sorts(show, html):
    table = show(html).locator("#leaderboard table").first
    means = {row.method: row.mean for row in Results(RUN).rows if row.metric == "fluency"}
    for descending in (True, False):
        table.get_by_role("button", name="fluency").click()
        assert table.locator("tbody th").all_inner_texts() == sorted(means, key=means.get, reverse=descending)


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
    assert len(widths) == 9 and all(widths)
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
    monkeypatch.setattr(browser, "BUDGET", 5000)
    run = replace(RUN, trials=[], samples=[replace(s, scores={"harmonic": 1}) for s in RUN.samples])
    page = show(render(Results(run)))
    expect(page.locator("#sampled")).to_contain_text("random sample: 20 of 160 answers")
    assert page.locator(".card").count() == 20
    assert page.locator("[name=concept] option").all_inner_texts() == ["Any", "bees", "jazz"]
