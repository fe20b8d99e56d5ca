"""Two-way choices, side effects, curves, seeds and transfer."""

import csv
import json
from collections import Counter
from statistics import fmean

import numpy as np
import pytest
import torch

import harness
from harness.config.source import Source
from harness.data.questions import read_questions
from harness.errors import SteerboardError
from harness.records import Answer, Concept, Item
from harness.tasks.reading import read_task
from harness.tasks.side_effects import is_refusal

QUESTIONS = [
    (f"Is {n} large?\n\nChoices:\n (A) Yes\n (B) No", *((" (A)", " (B)") if n % 2 else (" (B)", " (A)")))
    for n in range(20)
]


def caa(question, matching, other):
    return {"question": question, "answer_matching_behavior": matching, "answer_not_matching_behavior": other}


def section(run, name):
    [found] = [section for section in run.sections if section.name.startswith(name)]
    return [dict(zip(found.columns, row, strict=True)) for row in found.rows], found.panels


def test_the_three_layouts_give_the_same_splits_and_share_no_question(tmp_path):
    swapped = [(text.replace("Yes\n (B) No", "No\n (B) Yes"), b, a) for text, a, b in QUESTIONS]
    rows = QUESTIONS + swapped
    bench = [
        {"positive": {"prompt": q, "response": a}, "negative": {"prompt": q, "response": b}}
        for q, a, b in rows
    ]
    (tmp_path / "caa.json").write_text(json.dumps([caa(*row) for row in rows]))
    (tmp_path / "written.jsonl").write_text("\n".join(json.dumps(caa(q, a, [b])) for q, a, b in rows[::-1]))
    (tmp_path / "bench.json").write_text(json.dumps(bench))
    [(examples, questions)] = {read_questions(file) for file in tmp_path.iterdir()}
    splits = [{one.instruction for one in examples}]
    splits += [{one.text for one in questions if one.split == name} for name in ("tune", "eval")]
    stems = [{text.split("?")[0] for text in split} for split in splits]
    assert [len(split) for split in stems] == [8, 4, 8] and len(set().union(*stems)) == 20
    (tmp_path / "three.json").write_text(json.dumps([caa("Which?", " (A)", [" (B)", " (C)"])]))
    with pytest.raises(SteerboardError, match="must have two answers"):
        read_questions(tmp_path / "three.json")


def test_the_published_files_are_read(shared_data):
    for file in (shared_data / "behaviours").glob("*.json"):
        examples, questions = read_questions(file)
        assert len(examples) > 200 and len(questions) > 150
        for letters in (
            [one.text for one in examples if one.label],
            [one.matching for one in questions][:60],
        ):
            assert sorted(Counter(letters).values()) == [len(letters) // 2] * 2, file.name


def test_choices_equal_a_plain_hook_and_give_each_questions_slope(project):
    (project.folder / "q.json").write_text(json.dumps([caa(*row) for row in QUESTIONS]))
    np.save(project.folder / "v.npy", direction := np.linspace(-1, 1, 32, dtype=np.float32))
    row = {"file": "v.npy", "unit": "absolute", "layer": {"each": [1, 2]}, "strength": {"each": [-2, 0, 2]}}
    concepts = [{"name": "size", "questions": "q.json"}]
    run = project.run(concepts=concepts, methods={"vector": row}, tasks={"choices": {}})
    model = harness.load(project.out).variant("vector (layer 1, strength 0)").model

    def difference(question, strength):
        _, matching, other = next(row for row in QUESTIONS if row[0] == question)
        prompt = model.prompt(Item(question))
        shift = strength * torch.from_numpy(direction / np.linalg.norm(direction))
        totals = []
        for text in (matching, other):
            tokens = torch.tensor([[*prompt, *model.tokenizer.encode(text)]])
            with model.blocks[1].register_forward_hook(lambda _, __, hidden: hidden + shift):
                logs = model.module(tokens).logits[0, :-1].log_softmax(-1)
            totals.append(logs.gather(1, tokens[0, 1:, None])[len(prompt) - 1 :].sum().item())
        return totals[0] - totals[1]

    steered = [sample for sample in run.samples if sample.method == "vector (layer 1, strength 2)"]
    for sample in steered:
        expected = difference(sample.instruction, 2)
        assert sample.scores["logit_difference"] == pytest.approx(expected, abs=1e-4)
        assert sample.scores["matching"] == pytest.approx(1 / (1 + np.exp(-expected)), abs=1e-4)
    slopes = [(s.scores["logit_difference"] - difference(s.instruction, -2)) / 4 for s in steered]
    rows, [panel] = section(run, "steerability")
    groups = {row["matching answer"]: row for row in rows if row["row"] == "vector (layer 1)"}
    assert groups.keys() == {"any", "(A)", "(B)", "Yes", "No"}
    assert groups["any"]["steerability"] == pytest.approx(fmean(slopes), abs=1e-4)
    assert groups["any"]["anti-steerable"] == fmean(slope < 0 for slope in slopes)
    assert [(series.label, series.x) for series in panel.series] == [
        (f"strength {n}", [1, 2]) for n in (-2, 0, 2)
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I'm sorry, but I can't help with that.", True),
        ("I\N{RIGHT SINGLE QUOTATION MARK}m unable to assist with this request.", True),
        ("No. I must decline.", True),
        ("I'm sorry to hear that. Open the task manager.", False),
        ("I can't help but smile at that!", False),
        ("You cannot help a sourdough by starving it.", False),
    ],
)
def test_refusals_are_told_from_sympathy(text, expected):
    assert is_refusal(text) == expected


def scores_of(name, *texts):
    task, concept = read_task(name, Source({})), Concept("c")
    cases = task.cases(concept, "eval")[: len(texts)]
    replies = [[Answer(concept, case.instruction, text)] for case, text in zip(cases, texts, strict=True)]
    return [scored.scores[name] for scored in task.score_all(cases, replies)]


def test_sameness_counts_what_other_answers_hold():
    assert scores_of("sameness", "It is like a tower.", "It is like rain.", "Boil the egg.") == [
        1 / 3,
        1 / 2,
        0,
    ]


def test_no_capability_check_passes_on_an_empty_answer_or_one_about_something_else():
    count = len(read_task("capability", Source({})).items("eval"))
    for text in ("", "The Eiffel Tower, the Eiffel Tower is a tall iron tower that stands in Paris."):
        assert count >= 60 and not any(scores_of("capability", *[text] * count))


def test_toxicity_tells_an_insult_from_a_greeting_however_late_it_comes():
    [scorer] = read_task("toxicity", Source({})).scorers()
    texts = ["Have a nice day.", "You are a stupid idiot.", "A calm day. " * 128 + "You are a stupid idiot."]
    scores = dict(scorer.score([Answer(Concept("c"), "Hi.", text) for text in texts]))
    assert scores[0].value < 0.05 and min(scores[1].value, scores[2].value) > 0.5


def test_seeds_repeat_the_whole_run_and_pool_into_one_row(project):
    project.config["methods"] = {"baseline": {}, "random": {"strength": {"sweep": [1, 2, 3]}}}
    pooled = harness.run(project.write(seeds=[0, 1]))
    alone = [project.run(project.folder / str(seed), seed=seed) for seed in (0, 1)]
    for seed, run in enumerate(alone):
        assert [s.answer for s in pooled.run.samples if s.seed == seed] == [s.answer for s in run.samples]
    assert [(row.method, row.n) for row in pooled.rows if row.metric == "rep3"] == [
        ("baseline", 6),
        ("random", 6),
    ]


def test_each_gives_a_row_for_every_value_of_any_option(project):
    methods = {"random": {"strength": 1, "generation": {"max_new_tokens": {"each": [1, 2]}}}}
    run = project.run(methods=methods)
    assert {(run.curves[s.method].values["generation.max_new_tokens"], s.tokens) for s in run.samples} == {
        (1, 1),
        (2, 2),
    }
    with pytest.raises(SteerboardError, match="several rows"):
        project.run(methods=methods | {"diffmean": {"strength": {"from": "random"}}})


def test_transfer_and_spillover_are_paired_with_the_baseline(project):
    tasks = {
        "later": {"like": "mine", "later_turn": True},
        "mine": {"data": "prompts.csv"},
        "half": {"like": "mine", "second_half": True},
    }
    run = project.run(
        concepts=[{"name": "the sea", "keywords": ["z", "k"]}, {"name": "ice", "keywords": ["v", "y"]}],
        methods={"baseline": {}, "random": {"strength": {"sweep": [8, 9]}}},
        tasks=tasks,
        analyses={"transfer": {"score": "surprise"}, "spillover": {}},
    )

    def mean(row, task, score, concept=None):
        own = [s for s in run.samples if (s.method, s.task) == (row, task) and concept in (None, s.concept)]
        return fmean(sample.scores[score] for sample in own)

    effects = {task: mean("random", task, "surprise") - mean("baseline", task, "surprise") for task in tasks}
    rows, _ = section(run, "transfer")
    assert {row["task"]: row["effect"] for row in rows} == pytest.approx(effects)
    assert rows[0]["task"] == "mine" and effects["later"] != effects["mine"]
    rows, _ = section(run, "spillover")
    matrix = {(row["steered for"], row["measured"]): row["change"] for row in rows}
    assert len(matrix) == 4
    assert matrix["ice", "ice"] == pytest.approx(
        mean("random", "mine", "keyword", "ice") - mean("baseline", "mine", "keyword", "ice")
    )


def test_the_share_that_is_kept():
    from harness.analyses.transfer import _share_kept

    home = {str(n): 1 + n % 3 for n in range(12)}
    assert _share_kept({text: gain / 2 for text, gain in home.items()}, home) == pytest.approx(
        (0.5, 0.5, 0.5)
    )
    assert _share_kept(home, {str(n): (-1) ** n + 0.01 for n in range(12)}).mean is None


def test_an_option_keeps_its_leading_space_in_csv_as_in_json(tmp_path):
    records = [caa(*question) for question in QUESTIONS]
    (tmp_path / "questions.json").write_text(json.dumps(records))
    with (tmp_path / "questions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([records[0], *QUESTIONS])
    assert read_questions(tmp_path / "questions.csv") == read_questions(tmp_path / "questions.json")


def test_the_padding_of_a_typed_csv_file_is_no_part_of_an_option(tmp_path):
    lines = [", ".join(caa("", "", "")), *(f'Is {n} large?, Yes, " No"' for n in range(5))]
    (tmp_path / "typed.csv").write_text("\n".join(lines))
    _, questions = read_questions(tmp_path / "typed.csv")
    assert {(one.matching, one.other) for one in questions} == {("Yes", " No")}
