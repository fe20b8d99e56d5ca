import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.config.decoding import Decoding
from harness.config.source import Source
from harness.data.items import divide
from harness.errors import SteerboardError
from harness.records import Item
from harness.runner.plan import read_plan
from harness.tasks.reading import read_task, task_settings

NUMBERED = "\n".join(f"Question {number}" for number in range(40))
instructions = st.lists(st.text("abAB \u00a0", min_size=1, max_size=4), min_size=1, max_size=40)


def task(folder, name, settings, **files):
    for file, content in files.items():
        (folder / file.replace("_", ".")).write_text(content)
    rest = "model: a/b\nconcepts: [tea]\nmethods: {baseline: }"
    (folder / "config.yaml").write_text(f"tasks:\n  {name}: {settings}\n{rest}")
    return read_plan(Source.read(folder / "config.yaml")).tasks[name]


def turns(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]


def test_everyday_is_varied_credited_and_free_of_the_default_concept():
    everyday = read_task("everyday", Source(None))
    texts = [item.instruction.lower() for item in everyday.items("tune") + everyday.items("eval")]
    assert len(set(texts)) >= 240 and len(everyday.items("tune")) == len(everyday.items("eval"))
    assert len({text.split()[0] for text in texts}) > 30
    assert not [text for text in texts if "eiffel" in text or "paris" in text.split()]
    assert "Model-written" in everyday.credit


def test_alpaca_eval_has_the_studys_split(shared_data):
    file = shared_data / "alpaca_eval.json"
    expected = [row["instruction"] for row in json.loads(file.read_bytes())]
    random.Random(16).shuffle(expected)
    alpaca = read_task("alpaca_eval", Source({"data": str(file)}))
    assert [item.instruction for item in alpaca.items("tune")] == expected[:402]
    assert [item.instruction for item in alpaca.items("eval")] == expected[402:]


def test_axbench_draws_five_and_five_for_each_concept(tmp_path):
    axbench = task(tmp_path, "axbench", "{data: q.txt}", q_txt=NUMBERED)
    tune, evaluation = axbench.items("tune", "tea"), axbench.items("eval", "tea")
    assert len(set(tune)) == len(set(evaluation)) == 5
    assert set(tune) < set(axbench.items("tune")) and set(evaluation) < set(axbench.items("eval"))
    assert tune == axbench.items("tune", "tea") != axbench.items("tune", "rain")
    assert axbench.strength_grid.unit == "max_activation" and axbench.generalize == "concepts"
    assert axbench.strength_grid.values == (*(n / 5 for n in range(1, 11)), 2.5, 3, 4, 5)


@given(instructions, st.floats(0, 0.99), st.none() | st.integers(0, 9))
def test_nothing_is_lost_and_no_duplicate_is_on_both_sides(texts, fraction, seed):
    tune, evaluation = divide(map(Item, texts), fraction, seed)
    assert sorted(item.instruction for item in tune + evaluation) == sorted(set(texts))
    sides = [{"".join(item.instruction.lower().split()) for item in side} for side in (tune, evaluation)]
    assert evaluation and not sides[0] & sides[1]


@given(instructions, st.text("xyz", min_size=1))
def test_the_split_ignores_order_and_hardly_moves_when_a_row_is_added(texts, new):
    before = divide(map(Item, texts), 0.5, None)
    assert divide(map(Item, reversed(texts)), 0.5, None) == before
    moved = set(before[0]) ^ set(divide(map(Item, [*texts, new]), 0.5, None)[0]) - {Item(new)}
    assert len({"".join(item.instruction.lower().split()) for item in moved}) <= 1


def test_the_limit_applies_per_split_after_dividing(tmp_path):
    whole = task(tmp_path, "mine", "{data: q.txt, tune_fraction: 0.25}", q_txt=NUMBERED)
    part = task(tmp_path, "mine", "{data: q.txt, tune_fraction: 0.25, limit: 12}")
    assert (len(whole.items("tune")), len(whole.items("eval"))) == (10, 30)
    assert (part.items("tune"), part.items("eval"), part.identity()) == (
        whole.items("tune"),
        whole.items("eval")[:12],
        whole.identity(),
    )
    assert part.items("eval", "tea") == part.items("eval")
    assert task(tmp_path, "mine", "{data: q.txt, tune_fraction: 0}").items("tune") == ()


def test_the_digest_follows_content_not_paths(tmp_path):
    digest = task(tmp_path, "a", "{data: a.txt}", a_txt=NUMBERED).identity()
    assert task(tmp_path, "b", "{data: b.csv}", b_csv=f"instruction\n{NUMBERED}").identity() == digest
    assert task(tmp_path, "a", "{data: a.txt}", a_txt=NUMBERED + "!").identity() != digest


def test_a_config_extends_a_task_file_and_the_users_file_comes_first(tmp_path):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/own.txt").write_text("Only this")
    (tmp_path / "tasks/everyday.yaml").write_text("data: own.txt\nsamples: 2\ngeneration: {top_k: 5}")
    mine = task(tmp_path, "everyday", "{generation: {temperature: 0}, metrics: [rep3]}")
    assert (mine.items("eval"), mine.samples, mine.metrics) == ((Item("Only this"),), 2, ("rep3",))
    decoding = Decoding(max_new_tokens=7).updated(mine.generation)
    assert decoding == Decoding(max_new_tokens=7, top_k=5, temperature=0)
    settings = task_settings("everyday", Source({"kind": "other"}, tmp_path / "config.yaml"))
    assert settings == {"data": "own.txt", "samples": 2, "generation": {"top_k": 5}, "kind": "other"}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": turns("Hi", "Hello", "Why?")},
        {"messages": turns("Hi", "Hello", "Why?", "A reference answer")},
        {"messages": turns("Hi", "Hello"), "instruction": "Why?"},
        {"messages": turns("Hi", "Hello", "Why?"), "instruction": "Why?"},
        {"messages": json.dumps(turns("Hi", "Hello", "Why?"))},
        {"instruction": turns("Hi", "Hello", "Why?")},
    ],
)
def test_an_item_may_be_a_conversation(tmp_path, row):
    chat = task(tmp_path, "chat", "{data: c.jsonl}", c_jsonl=json.dumps(row))
    assert chat.items("eval") == (Item("Why?", (("user", "Hi"), ("assistant", "Hello"))),)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [{"role": "human", "content": "Hi"}]}, "unknown role 'human'"),
        ({"messages": [{"role": "system", "content": "Hi"}]}, "user turn is missing"),
        ({"messages": [{"role": "user", "content": None}]}, "must be a conversation"),
        ({"messages": "Hi"}, "must be a conversation"),
        ({"instruction": " "}, "'instruction' is empty"),
        ({"prompt": "Hi"}, "no column 'instruction'. Choose from: prompt"),
    ],
)
def test_a_bad_row_names_the_config_and_the_file(tmp_path, row, message):
    with pytest.raises(SteerboardError, match=f"config.yaml:2: .*c.jsonl:1: .*{message}"):
        task(tmp_path, "chat", "{data: c.jsonl}", c_jsonl=json.dumps(row))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("everday", "{}", "Did you mean 'everyday'"),
        ("everyday", "{limt: 3}", "Did you mean 'limit'"),
        ("everyday", "{tune_fraction: 1}", "less than 1"),
        ("everyday", "[a]", "expected keys"),
        ("mine", "{data: promts.txt}", "Did you mean 'prompts.txt'"),
        ("mine", "{data: data/prompts.txt}", "there is no file"),
    ],
)
def test_mistakes_in_the_config(tmp_path, name, settings, message):
    with pytest.raises(SteerboardError, match=f"config.yaml:2: .*{message}"):
        task(tmp_path, name, settings, prompts_txt="Hi")


def test_a_hub_file(tmp_path, hub_cache):
    rows = [{"instruction": f"Question {number}"} for number in range(805)]
    (hub_cache("tatsu-lab/alpaca_eval") / "alpaca_eval.json").write_text(json.dumps(rows))
    alpaca = task(tmp_path, "alpaca_eval", "{}")
    assert (len(alpaca.items("tune")), len(alpaca.items("eval"))) == (402, 403)
    with pytest.raises(SteerboardError, match=r"(?s)could not load the dataset.*local copy"):
        task(tmp_path, "mine", "{data: 'hf://datasets/owner/absent/file.json'}")


def test_a_dataset_goes_through_the_datasets_library(tmp_path, hub_cache, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    (tmp_path / "set").mkdir()
    for split in ("train", "test"):
        (tmp_path / f"set/{split}.jsonl").write_text(json.dumps({"prompt": f"From {split}", "id": 1}))
    assert task(tmp_path, "mine", "{data: set, split: test, column: prompt}").items("eval") == (
        Item("From test"),
    )
