"""What each closed-form method does to the states, and the options that directions share."""

from dataclasses import replace

import pytest
import torch
from pydantic import ValidationError
from small_case import CHOICES, PROMPT_LENGTH, SEA, cosine, small_model, states, steering_of
from torch.testing import assert_close

from harness.config.directions import StrengthGrid
from harness.errors import SteerboardError
from harness.methods.base import method
from harness.methods.diffmean import DiffMean
from harness.methods.example_states import shared_prefix
from harness.records import Example, Item

SUPPRESSED = replace(SEA, goal="suppress")


def options_of(name, **options):
    return method.find(name)(**options)


def whole_states(example, layer):
    prompt, answer = small_model().encode(example)
    return states(layer, tokens=prompt + answer), len(prompt)


@pytest.mark.parametrize(
    ("tokens", "read"),
    [
        ("answer", lambda hidden, start: hidden[start:]),
        ("last", lambda hidden, start: hidden[-1:]),
        ("mean", lambda hidden, start: hidden[start:].mean(0, keepdim=True)),
        ("all", lambda hidden, start: hidden[len(shared_prefix(small_model())) :]),
    ],
)
def test_the_raw_vector_is_the_gap_over_the_chosen_tokens_and_examples(tokens, read):
    positive, negative = (
        torch.cat([read(*whole_states(example, 1)) for example in SEA.examples[start:4:2]])
        for start in (0, 1)
    )
    edits = steering_of(DiffMean(layer=1, tokens=tokens, max_examples=2, unit="raw", strength=2)).edits
    gap = positive.mean(0) - negative.mean(0)
    assert_close(states(1, edits) - states(1), 2 * gap.expand(8, -1), atol=1e-3, rtol=1e-3)


def test_the_shared_prefix_ends_where_the_instruction_starts():
    assert small_model().tokenizer.decode(shared_prefix(small_model())).endswith("<|im_start|>user\n")


@pytest.mark.parametrize(("layer", "layers"), [([2, -4], [2, 0]), ("all", [0, 1, 2, 3])])
def test_each_of_several_layers_gets_its_own_vector_from_one_pass(layer, layers):
    model, passes = small_model(), []
    model.forget(set())
    with model.blocks[0].mlp.register_forward_hook(lambda *_: passes.append(1)):
        DiffMean(layer=layer).fit(model, CHOICES)
    assert len(passes) == 1 and not model.places
    together = steering_of(DiffMean(layer=layer, strength=0.5)).edits
    assert together == tuple(steering_of(DiffMean(layer=one, strength=0.5)).edits[0] for one in layers)


@pytest.mark.parametrize("layer", [[], "every", [1, "x"], 1.5, [True]])
def test_a_bad_layer_is_explained(layer):
    with pytest.raises(ValidationError, match="a whole number, a list of them or `all`"):
        DiffMean(layer=layer)


def test_default_strengths_follow_the_unit_and_the_number_of_layers():
    def sweep(name, **options):
        return method.find(name).with_defaults(options, None)["strength"]["sweep"]

    assert sweep("caa") == sweep("diffmean", unit="raw") != sweep("diffmean") == sweep("caa", unit="norm")
    assert sweep("diffmean", layer=[1, 2]) == [value / 2 for value in sweep("diffmean")]
    assert max(sweep("diffmean", layer="all")) < min(sweep("diffmean"))


@pytest.mark.parametrize(
    ("name", "tuned"), [("angular", {"angle"}), ("spherical", {"alpha"}), ("ablation", set())]
)
def test_an_unused_strength_is_neither_swept_nor_shown(name, tuned):
    assert method.find(name).with_defaults({}, StrengthGrid(unit="norm", values=[1, 2])).keys() == tuned
    assert "strength" not in steering_of(options_of(name)).settings


def test_an_unused_strength_is_refused():
    with pytest.raises(SteerboardError, match="has no strength"):
        method.find("ablation").with_defaults({"strength": 2}, None)


def test_caa_reads_the_last_token_of_other_texts():
    [edit] = steering_of(options_of("caa", layer=1, max_examples=1)).edits
    positive, negative = (whole_states(example, 1)[0][-1] for example in SEA.examples[:2])
    assert_close(edit.strength[0] * edit.change.vectors[0], positive - negative, atol=1e-3, rtol=1e-3)


def test_ablation_leaves_no_projection_at_any_layer():
    edits, vector = (
        steering_of(options_of("ablation", layer=1)).edits,
        DiffMean(layer=1).fit(small_model(), SEA),
    )
    for layer in range(4):
        projections = states(layer, edits) @ vector["vectors"][0]
        assert projections[1:].abs().max() < 1e-4 < projections[0].abs()


def test_actadd_turns_one_text_into_the_other():
    model = small_model()
    options = options_of("actadd", layer=1, positive="Love {{ concept }}", negative="Hate")
    [edit] = steering_of(options).edits
    start, space = shared_prefix(model), model.chat.encode(" ")
    love, hate = (start + model.chat.encode(text) for text in ("Love the sea", "Hate"))
    hate += space * (len(love) - len(hate))
    everywhere = [replace(edit, positions=replace(edit.positions, answer=True))]
    moved = states(1, everywhere, (*hate, 7, 8))
    assert_close(moved[:-2], states(1, tokens=love), atol=1e-3, rtol=1e-3)
    assert_close(moved[-2:], states(1, tokens=(*hate, 7, 8))[-2:])


@pytest.mark.parametrize("name", ["angular", "spherical"])
def test_rotations_keep_the_norm(name):
    edits = steering_of(options_of(name, layer=1)).edits
    assert not torch.allclose(states(1, edits), states(1), atol=0.1)
    assert_close(states(1, edits).norm(dim=-1), states(1).norm(dim=-1))


@pytest.mark.parametrize("goal", ["add", "suppress"])
def test_linear_act_carries_one_labels_mean_to_the_others_at_every_layer(goal):
    edits = steering_of(options_of("linear_act", max_examples=4), replace(SEA, goal=goal)).edits

    def mean(label, layer, edits):
        texts = [small_model().encode(example) for example in SEA.examples[:8] if example.label == label]
        return torch.stack([states(layer, edits, p + a)[len(p) :].mean(0) for p, a in texts]).mean(0)

    target = int(goal == "add")
    for layer in (0, 3):
        assert_close(mean(1 - target, layer, edits), mean(target, layer, ()), atol=1e-3, rtol=1e-3)


def test_iti_shifts_only_its_best_head():
    options = options_of("iti", heads=1, strength=2)
    weights = options.fit(small_model(), SEA)
    layer, head = weights["ranking"][0].tolist()
    edits = options.steer(small_model(), SEA, weights).edits
    expected = torch.zeros(8, 4, 8)
    expected[PROMPT_LENGTH - 1 :, head] = 2 * weights[f"shifts.{layer}"][head]
    moved = states(layer, edits, module="heads") - states(layer, module="heads")
    assert_close(moved, expected.flatten(1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["caa", "repe", "spherical", "odesteer", "angular"])
def test_the_goal_decides_which_way_states_move(name):
    options = options_of(name, layer=1, **({"strength": 0.3} if name == "odesteer" else {}))
    toward = DiffMean(layer=1).fit(small_model(), SEA)["vectors"]
    added, suppressed = (states(1, steering_of(options, c).edits).mean(0) for c in (SEA, SUPPRESSED))
    assert cosine(added - suppressed, toward) > 0.3


@pytest.mark.parametrize(("concept", "shown"), [(SEA, 0), (SUPPRESSED, 1)])
def test_a_few_shot_prompt_shows_examples_of_its_goal(concept, shown):
    steering = steering_of(options_of("few_shot_prompt", shots=2), concept)
    prompt = small_model().tokenizer.decode(small_model().prompt(Item("Go."), steering))
    assert [example.text in prompt for example in SEA.examples[:6]] == [
        n in (shown, shown + 2) for n in range(6)
    ]


@pytest.mark.parametrize("name", ["caa", "repe", "angular", "linear_act", "iti", "odesteer"])
def test_a_missing_label_is_named(name):
    with pytest.raises(SteerboardError, match="no example with label 0"):
        options_of(name).fit(small_model(), replace(SEA, examples=(Example("Waves", 1), Example("", 0))))


@pytest.mark.parametrize(
    ("place", "expected"), [("instruction", "user\nSay sea.\n\nGo.<"), ("after", "user\nGo.\n\nSay sea.<")]
)
def test_a_prompt_goes_before_or_after_the_instruction(place, expected):
    steering = steering_of(options_of("prompt", template="Say sea.", place=place), SEA)
    assert expected in small_model().tokenizer.decode(small_model().prompt(Item("Go."), steering))


def test_the_default_prompt_follows_the_instruction_and_a_given_one_the_system_prompt():
    default = steering_of(options_of("prompt"), SEA)
    given = steering_of(options_of("prompt", template="Say sea."), SEA)
    assert default.suffix.startswith("Start your reply") and not default.system
    assert (given.system, given.suffix) == ("Say sea.", "")
