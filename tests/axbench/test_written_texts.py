import pytest
from judges.mock_judge import completion, refusal, serving

from harness.config import resources
from harness.config.source import Source
from harness.errors import SteerboardError
from harness.records import Item
from harness.runner.plan import read_plan
from harness.runner.preview import unwritten_prompts
from harness.runner.reopen import open_row
from harness.tasks.reading import read_task

PAIRS = {"examples": 3, "held_out": 2, "max_tokens": 4}
STEERING = {"everyday": {"limit": 1, "metrics": ["rep3"], "generation": {"max_new_tokens": 2}}}


def scripted(body):
    """Names what it was asked to show, then repeats the last line of the request."""
    prompt = body["messages"][-1]["content"]
    shown = [word for word in ("tea", "refusal") if f": {word}\n" in prompt]
    return completion(" ".join([*shown, prompt.splitlines()[-1]]))


@pytest.fixture
def server():
    with serving(scripted) as seen:
        seen.writer = {"url": seen.url, "model": "m"}
        yield seen


def test_pairs_are_written_once_and_a_reopened_row_has_them(run, server, tmp_path):
    changes = {"writer": server.writer, "pairs": PAIRS, "concepts": ["tea", "refusal"]}
    first = run(**changes).run
    assert len(server.bodies) == 3 * 5  # the plain answers serve both concepts
    assert run(**changes).run.samples == first.samples
    with open_row(tmp_path / "out", "diffmean", "refusal") as (_, fitter, recipe):
        concept = recipe.concept
        assert fitter.store.has_weights(fitter.fit_key(recipe.methods[0], recipe))
    assert len(server.bodies) == 3 * 5
    assert [one.text.startswith("refusal") for one in concept.examples] == [True, False] * 3
    assert [one.label for one in concept.held_out] == [1, 0] * 2
    assert not {one.instruction for one in concept.examples} & {one.instruction for one in concept.held_out}
    assert all(one.text.endswith(one.instruction) for one in concept.examples)


def test_a_concept_with_examples_keeps_them(run, server):
    run(writer=server.writer)
    assert not server.bodies


@pytest.mark.parametrize(
    ("row", "written_for"),
    [
        ("baseline", set()),
        ("prompt", set()),
        ("llm_prompt", set()),
        ("prelude", {"refusing"}),
        ("few_shot_prompt", {"tea", "refusing"}),
    ],
)
def test_only_examples_that_a_row_may_read_are_written(server, tmp_path, row, written_for):
    concepts = [{"name": "tea", "kind": "thing"}, {"name": "refusing", "kind": "behaviour"}]
    config = {"model": "a/b", "writer": server.writer, "concepts": concepts, "methods": {row: {}}}
    prompts = unwritten_prompts(read_plan(Source(config)), tmp_path)
    assert {name for name in ("tea", "refusing") if f": {name}\n" in "".join(prompts)} == written_for
    assert bool(prompts) == bool(written_for)


def test_a_row_that_needs_pairs_leaves_a_written_prompt_as_it_is(run, server):
    changes = {"writer": server.writer, "pairs": PAIRS, "concepts": ["tea"], "tasks": STEERING}
    run(methods={"llm_prompt": {}}, **changes)
    assert len(server.bodies) == 1
    run(methods={"llm_prompt": {}, "diffmean": {"strength": 1}}, **changes)
    assert len(server.bodies) == 1 + 2 * 5


def test_a_pair_whose_plain_answer_has_a_keyword_is_dropped(run, server, tmp_path):
    run(writer=server.writer, pairs=PAIRS, concepts=[{"name": "tea", "keywords": ["mortgage"]}])
    with open_row(tmp_path / "out", "diffmean") as (_, _, recipe):
        assert len(recipe.concept.examples) == 4


@pytest.mark.parametrize(
    ("reply", "message"), [(completion("Same."), "no usable pair for 'tea'"), (refusal(401), "401")]
)
def test_a_writer_that_fails_stops_the_run(run, reply, message):
    with serving(lambda _: reply) as server, pytest.raises(SteerboardError, match=message):
        run(writer={"url": server.url, "model": "m"}, pairs=PAIRS, concepts=["tea"])


def failing_once(word, paid):
    """The first prompt with the word ends the account. Those sent with it are answered a little later."""

    def reply(body):
        prompt = body["messages"][-1]["content"]
        if word in prompt and "mended" not in paid:
            return refusal(401)
        paid.append(prompt)
        return scripted(body)

    return serving(reply, delay=lambda body: 0.1 if word in str(body) else 0.2)


def test_no_pair_is_paid_for_twice_after_a_fatal_reply(run):
    with failing_once("flowers", paid := []) as server:
        changes = {"writer": {"url": server.url, "model": "m"}, "pairs": PAIRS, "concepts": ["tea"]}
        with pytest.raises(SteerboardError, match="401"):
            run(**changes)
        assert len(paid) == 2
        paid.append("mended")
        run(**changes)
    assert len(paid) == len(set(paid)) == 1 + 2 * 5


def test_no_prompt_is_paid_for_twice_after_a_fatal_reply(run, tmp_path):
    concepts = [{"name": name, "examples": str(tmp_path / "sea.csv")} for name in ("owls", "cats", "bees")]
    with failing_once("owls", paid := []) as server:
        changes = {"concepts": concepts, "methods": {"llm_prompt": {}}, "tasks": STEERING}
        changes["writer"] = {"url": server.url, "model": "m"}
        assert "401" in run(**changes).run.failures[0]
        paid.append("mended")
        assert not run(**changes).run.failures
    assert len(paid) == len(set(paid)) == 1 + 3


def test_a_local_model_writes_pairs_and_prompts(run, tiny_llama):
    methods = {"diffmean": {"strength": 1}, "llm_prompt": {"max_tokens": 4}}
    writer, tasks = {"model": str(tiny_llama)}, STEERING | {"detection": {}}
    made = run(writer=writer, pairs=PAIRS, concepts=["tea"], methods=methods, tasks=tasks).run
    assert not made.failures and len({s.instruction for s in made.samples if s.task == "detection"}) == 4
    assert next(iter(made.settings.values()))["llm_prompt"]["tea"]["prompt"]


def test_the_written_prompt_reaches_the_model_and_follows_its_writer(run, server, tmp_path):
    changes = {"concepts": [{"name": "tea", "examples": str(tmp_path / "sea.csv")}], "tasks": STEERING}
    run(
        writer=server.writer,
        methods={"llm_prompt": {}, "again": {"method": "llm_prompt", "place": "system"}},
        **changes,
    )
    assert len(server.bodies) == 1
    with open_row(tmp_path / "out", "llm_prompt") as (_, fitter, recipe):
        asked = fitter.model.loaded.tokenizer.decode(
            fitter.model.loaded.prompt(Item("Hi."), fitter.variant(recipe).steering)
        )
    assert f"{scripted(server.bodies[0])[1]['choices'][0]['message']['content']}\n\nHi." in asked
    run(writer=server.writer, methods={"llm_prompt": {"writer": server.writer | {"model": "n"}}}, **changes)
    assert [body["model"] for body in server.bodies] == ["m", "n"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": {"llm_prompt": {}}, "tasks": STEERING}, "needs a `writer`"),
        ({"writer": "local"}, "writer: this judge only rates"),
        ({"writer": "smollm3", "pairs": {"examples": 500}}, "pairs: 524 pairs need as many instructions"),
    ],
)
def test_config_errors(run, changes, message):
    with pytest.raises(SteerboardError, match=message):
        run(**changes)


def test_pairs_never_answer_a_reported_instruction(run, server, tmp_path):
    file = resources.BUILTIN / "tasks" / "pair_instructions.txt"
    everyday = read_task("everyday", Source(None))
    assert not {item.instruction for item in everyday.items("tune") + everyday.items("eval")} & set(
        file.read_text().splitlines()
    )
    (tmp_path / "asked.txt").write_text("How do I keep cut flowers fresh?")
    tasks = {"mine": STEERING["everyday"] | {"data": str(tmp_path / "asked.txt")}}
    run(
        writer=server.writer,
        pairs=PAIRS,
        concepts=["tea"],
        methods={"diffmean": {"strength": 1}},
        tasks=tasks,
    )
    assert len(server.bodies) == 10 and "flowers" not in str(server.bodies)
