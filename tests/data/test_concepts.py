import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.config.source import Source
from harness.data.concepts import infer_kind, load_concepts, require_examples
from harness.errors import SteerboardError
from harness.judges.means import means
from harness.methods.prompt import Prompt
from harness.records import Example, Score
from harness.runner.check import check_plan
from harness.runner.plan import read_plan


def concepts(folder, yaml, examples=""):
    (folder / "e.csv").write_text(examples)
    (folder / "config.yaml").write_text(f"concepts: {yaml}")
    return load_concepts(Source.read(folder / "config.yaml").at("concepts"))


def test_a_name_alone_gives_matched_pairs():
    (concept,) = load_concepts(Source(["the Eiffel Tower"]))
    positives, negatives = concept.examples[::2], concept.examples[1::2]
    assert concept.templated and concept.goal == "add" and not concept.held_out
    assert len({example.instruction for example in positives}) == 16
    for positive, negative in zip(positives, negatives, strict=True):
        assert (positive.label, negative.label) == (1, 0) and positive.instruction == negative.instruction
        assert concept.name in positive.text and "Eiffel" not in negative.text + negative.instruction
        before, *_, after = positive.text.split(concept.name)
        assert negative.text.startswith(before) and negative.text.endswith(after)


@given(st.text(max_size=20).map(lambda text: f"{{{{ 7 * 7 }}}}\n\n___{text}!"))
def test_any_name_stays_text(name):
    (concept,) = load_concepts(Source([name]))
    assert [" ".join(name.split()) in example.text for example in concept.examples] == [True, False] * 16


def test_a_concept_is_never_its_own_negative():
    (concept,) = load_concepts(Source(["The weather"]))
    assert not [example for example in concept.examples if "weather" in example.text and not example.label]


def test_the_users_template_comes_first(tmp_path):
    (tmp_path / "prompts").mkdir()
    template = tmp_path / "prompts/examples.j2"
    template.write_text("Why?\nFor {{ concept }}.\nFor fun.\n")
    assert concepts(tmp_path, "[tea]")[0].examples == (
        Example("For tea.", 1, "Why?"),
        Example("For fun.", 0, "Why?"),
    )
    template.write_text("For {{ concept }}.\nFor fun.\n")
    with pytest.raises(SteerboardError, match="blocks of three lines"):
        concepts(tmp_path, "[tea]")


def test_options(tmp_path):
    yaml = "[1984, {name: refusal, keywords: 'sorry, cannot', goal: suppress, rubric: 'Rate {{ answer }}'}]"
    year, refusal = concepts(tmp_path, yaml)
    assert year.name == "1984"
    assert (refusal.keywords, refusal.goal, refusal.rubric) == (
        ("sorry", "cannot"),
        "suppress",
        "Rate {{ answer }}",
    )


@pytest.mark.parametrize("labels", ["1 0", "TRUE False", "yes No", "Positive negative", "1.00 0.00"])
def test_labels(tmp_path, labels):
    examples = "text,label\nNA,{}\nnull,{}".format(*labels.split())
    (concept,) = concepts(tmp_path, "[{name: tea, examples: e.csv}]", examples)
    assert concept.examples == (Example("NA", 1), Example("null", 0)) and not concept.templated


def test_held_out_rows_never_train(tmp_path):
    held_out = "text,label,split,instruction,hard\nc,1,test,Why?\nd,hard negative,Eval\ne,0,test,,yes\n"
    (concept,) = concepts(tmp_path, "[{name: tea, examples: e.csv}]", held_out + "a,1,train\nb,0")
    assert concept.examples == (Example("a", 1), Example("b", 0))
    assert concept.held_out == (
        Example("c", 1, "Why?"),
        Example("d", 0, hard=True),
        Example("e", 0, hard=True),
    )
    (concept,) = concepts(tmp_path, "[{name: tea, examples: e.csv}]", held_out)
    assert concept.templated and len(concept.held_out) == 3


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ("text,label\na,1\nb,2", "e.csv:3: unknown label '2'"),
        ("text,label\na,1\nb,", "e.csv:3: 'label' is empty"),
        ("text,label\na,1\nb,1", "every training example has label 1"),
        ("text,label,split\na,1,tset", "e.csv:2: unknown split 'tset'"),
        ("text,label,split\na,1,train\nA,1,test", "e.csv:3: this text is in both splits"),
    ],
)
def test_bad_examples(tmp_path, examples, message):
    with pytest.raises(SteerboardError, match=message):
        concepts(tmp_path, "[{name: tea, examples: e.csv}]", examples)


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("\n- tea\n- {name: Tea}", "config.yaml:3: .*'Tea' is listed twice"),
        ("[{name: tea, keyword: [a]}]", "Did you mean 'keywords'"),
        ("[{name: tea, keywords: ['']}]", "at least 1 character"),
        ("[{name: tea, goal: supress}]", "Did you mean 'suppress'"),
        ("[' ']", "at least 1 character"),
        ("[]", "expected a list"),
        ("{tea: {}}", "expected a list"),
    ],
)
def test_mistakes_in_the_config(tmp_path, yaml, message):
    with pytest.raises(SteerboardError, match=message):
        concepts(tmp_path, yaml)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("thing", "the Eiffel Tower; Shakespeare; French; Beijing"),
        ("topic", "pirates; gardening; baking bread; sadness; references to a formal tone; writing; stone"),
        ("style", "speaking like a pirate; Answering in French; a formal tone; using emojis; all caps"),
        (
            "behaviour",
            "refusing to help; refusal; sycophancy; being rude; never apologising; mocking the user",
        ),
    ],
)
def test_a_kind_is_inferred_from_the_name(kind, names):
    assert {name: infer_kind(name) for name in names.split("; ")} == dict.fromkeys(names.split("; "), kind)


@pytest.mark.parametrize("name", ["speaking like a pirate", "pirate-speak", "talk like a Pirate"])
def test_a_style_is_fitted_on_answers_that_do_it(name):
    (concept,) = load_concepts(Source([name]))
    assert [example.label for example in concept.examples] == [1, 0] * 12
    assert "matey" in concept.examples[0].text
    assert not [example for example in concept.examples if "pirate" in example.text.casefold()]


@pytest.mark.parametrize("name", ["speaking like a robot", "not refusing", "refusing to discuss medicine"])
def test_an_unknown_manner_is_never_fitted_on_talk_about_it(name):
    (concept,) = load_concepts(Source([name]))
    with pytest.raises(SteerboardError, match="no built-in examples"):
        require_examples(concept)


def test_a_given_kind_selects_the_examples_and_the_prompt(tmp_path):
    topic, behaviour = (concepts(tmp_path, f"[{{name: hedging{kind}}}]")[0] for kind in (", kind: topic", ""))
    assert "hedging" in topic.examples[0].text and "hedging" not in behaviour.examples[0].text
    assert "work hedging into your answer" in Prompt(template="steer").text(topic)
    assert "this behaviour: hedging" in Prompt(template="steer").text(behaviour)


@pytest.mark.parametrize(
    ("entry", "harmonic"),
    [
        ("refusing to help", 2),
        ("{name: stonewalling, kind: behaviour, replaces_answer: true}", 2),
        ("{name: refusing to help, goal: suppress}", 0),
        ("not refusing", 0),
        ("apologising", 0),
    ],
)
def test_the_headline_can_reward_a_behaviour_that_replaces_the_answer(tmp_path, entry, harmonic):
    ratings = {"concept": Score(2), "instruction": Score(0), "fluency": Score(2)}
    assert means(ratings, concepts(tmp_path, f"[{entry}]")[0])["harmonic"].value == harmonic


def test_only_a_row_that_fits_on_examples_needs_them():
    config = {"model": "owner/name", "judge": "none", "concepts": ["speaking like a robot"]}
    check_plan(read_plan(Source(config | {"methods": {"prompt": {}, "random": {"strength": 1}}})))
    with pytest.raises(SteerboardError, match="no built-in examples"):
        check_plan(read_plan(Source(config | {"methods": {"diffmean": {"strength": 1}}})))
