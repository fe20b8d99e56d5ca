"""Each method's loss and edit, against its formula written out on the stock model."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import logsigmoid
from training_reference import but_first, loss_of, noise, stock, training_of

from harness.errors import SteerboardError
from harness.methods.base import method
from harness.methods.lora import LoRA
from harness.methods.loreft import LoReFT, orthonormal
from harness.methods.psr import PSR, shows_concept
from harness.methods.reft_r1 import ReftR1
from harness.methods.reps import RePS
from harness.methods.sft import SFT
from harness.methods.training.base import spread
from harness.methods.training.loop import losses
from harness.methods.training.texts import EditedText, Text
from harness.model.edits import edited
from harness.records import Example, Item
from harness.steering import Steering, adapted


def same_with_gradients(actual, expected, *weights):
    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)
    gradients = (torch.autograd.grad(loss, weights, retain_graph=True) for loss in (actual, expected))
    for ours, theirs in zip(*gradients, strict=True):
        assert theirs.any() and torch.allclose(ours, theirs, rtol=1e-2, atol=1e-3 * theirs.abs().max().item())


def greedy(model, prompt, length):
    tokens = model.module.generate(torch.tensor([prompt]), max_new_tokens=length, do_sample=False)
    return tuple(tokens[0, len(prompt) :].tolist())


def test_reft_r1(model, cats):
    options, [hidden] = ReftR1(layer=1, top_k=2, l1=0.5), model.activations(cats.examples[2:3], 1)
    free = (torch.linspace(-1, 3, len(hidden))[None] @ hidden.pinverse().T).requires_grad_()
    training = replace(training_of(options, model, cats, vectors=free), progress=0.5)
    lessons = options.lessons(training)
    assert len(lessons) == len(cats.examples)
    text, w = lessons[1][0], free[0] / free.norm()
    a = (stock(model, text)[1][1][len(text.prompt) :] @ w).relu()
    top = a.topk(2).values
    assert a.sum() > top.sum() and (a == 0).any()
    nll = -stock(model, text, {1: but_first(lambda h: h + top.mean() * w)})[0].mean()
    same_with_gradients(
        loss_of(options, training, lessons[1]), nll + 0.25 * (a.sum() - top.sum()) / len(a), free
    )


@pytest.mark.parametrize("seed", range(4))
def test_reft_r1_starts_where_it_fires(model, cats, seed):
    training = training_of(options := ReftR1(layer=1, start="random"), model, cats)
    training.stream.manual_seed(seed)
    assert torch.cat(model.activations(cats.examples, 1)).sum(0) @ options.initial(training)["vectors"][0] > 0


@pytest.mark.parametrize("name", ["reft_r1", "reps", "psr"])
def test_training_starts_from_the_mean_difference(model, cats, name):
    options = method.find(name)(layer=1)
    options.lessons(training := training_of(options, model, cats))
    expected = method.find("diffmean")(layer=1).fit(model, cats)["vectors"]
    assert torch.cosine_similarity(options.initial(training)["vectors"], expected).item() == pytest.approx(1)


def test_reft_r1_detects_with_a_relu(model, cats):
    [hidden] = model.activations([example := Example("cats", 1)], 1)
    scores = [ReftR1(layer=1).detect(model, cats, {"vectors": s * hidden}, [example])[0] for s in (1, -1)]
    assert scores == [pytest.approx(hidden.square().sum().item()), 0]


def test_reps(model, cats):
    options, v = RePS(layer=1, factors=[3]), noise(1, 32).requires_grad_()
    training = training_of(options, model, cats, vectors=v)
    lesson = options.lessons(training)[1]
    steered, plain = (Text(*model.encode(example)) for example in cats.examples[2:])

    def loss(winner, loser, change):
        s = max(1, stock(model, loser)[0].sum() - stock(model, winner)[0].sum())
        w, lost = (stock(model, text, {1: but_first(change)})[0] for text in (winner, loser))
        return -logsigmoid(s / len(w) * w.sum() - lost.sum() / len(lost))

    unit = v / v.norm()
    both = loss(steered, plain, lambda h: h + 3 * v) + loss(
        plain, steered, lambda h: h - (h @ unit.T).relu() * unit
    )
    same_with_gradients(loss_of(options, training, lesson), both / 2, v)


def test_reps_rejects_the_models_own_answer_where_no_plain_one_is_given(model, cats):
    concept, options = replace(cats, examples=cats.examples[:3]), RePS()
    (_, given), (positive, made) = options.pairs(training_of(options, model, concept))
    assert given == model.encode(cats.examples[1])
    assert made == (positive.prompt, greedy(model, positive.prompt, len(positive.answer)))


def test_loreft(model, cats):
    options = LoReFT(layers=[0, 2], rank=3)
    weights = {"basis": noise(2, 3, 32), "shift": noise(2, 3, 32, seed=1) / 5, "bias": noise(2, 3, seed=2)}
    text, rotations = Text(*model.encode(cats.examples[0])), orthonormal(weights["basis"])
    assert torch.allclose(rotations @ rotations.mT, torch.eye(3), atol=1e-5)
    at = torch.zeros(len(text.prompt + text.answer), 1)
    at[1:5] = at[len(text.prompt) - 5 : len(text.prompt)] = 1

    def change(n):
        r, w, b = rotations[n], rotations[n] + weights["shift"][n], weights["bias"][n]
        return lambda h: h + at * ((h @ w.T + b - h @ r.T) @ r)

    expected = stock(model, text, {0: change(0), 2: change(1)})[0]
    trained = loss_of(options, training_of(options, model, cats, **weights), text)
    assert trained.item() == pytest.approx(-expected.mean().item(), rel=1e-4)
    with edited(model.blocks, [options.steer(model, cats, weights).edits], [len(text.prompt)]):
        assert torch.allclose(stock(model, text)[0], expected, atol=1e-3)


def test_the_default_layers_are_axbenchs(make_model):
    assert spread(make_model(num_hidden_layers=26), None) == [5, 10, 15, 20]


def test_lora(model, cats):
    options = LoRA(layers=[1, -1], rank=2, alpha=6, epochs=3, lr=0.05)
    weights, merged = options.fit(model, cats), deepcopy(model.module)
    assert len(weights) == 4
    for layer in (1, 3):
        path = f"model.layers.{layer}.self_attn.o_proj"
        a, b = (weights[f"{path}.lora_{part}.default.weight"] for part in "AB")
        assert a.shape == (2, 32) and b.any()
        merged.get_submodule(path).weight.data += 3 * b @ a
    text = Text(*model.encode(cats.examples[0]))
    with options.steer(model, cats, weights).adapter(model.module):
        assert torch.allclose(stock(model, text)[0], stock(model, text, module=merged)[0], atol=1e-3)


HYBRID = {
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
}


@pytest.mark.parametrize(
    ("architecture", "changes", "expected"),
    [
        ("qwen3_5_text", HYBRID, ["1.linear_attn.out_proj", "3.self_attn.o_proj"]),
        ("gpt2", {}, ["1.attn.c_proj", "3.attn.c_proj"]),
        ("gpt_neox", {}, ["1.attention.dense", "3.attention.dense"]),
    ],
)
def test_lora_trains_the_mixers_output_in_each_block(make_model, cats, architecture, changes, expected):
    weights = LoRA(layers=[1, 3], epochs=1).fit(make_model(architecture, **changes), cats)
    trained = [name for name, weight in weights.items() if ".lora_B." in name and weight.any()]
    assert [".".join(name.split(".")[2:5]) for name in trained] == expected


def test_lora_refuses_a_block_that_it_would_leave_out(make_model, cats):
    with pytest.raises(SteerboardError, match="nothing to adapt in block 1"):
        LoRA(layers=[1, 3], modules=["o_proj"]).fit(make_model("qwen3_5_text", **HYBRID), cats)


@pytest.mark.parametrize("tied", [False, True])
def test_sft_moves_every_weight_down_its_gradient(make_model, cats, tied):
    model = make_model(tie_word_embeddings=tied)
    copy = deepcopy(model.module).requires_grad_(True)
    texts = [Text(*model.encode(example)) for example in cats.examples if example.label]
    (-torch.cat([stock(model, text, module=copy)[0] for text in texts]).mean()).backward()
    weights = SFT(epochs=1, lr=0.01).fit(model, cats)
    for name, old in copy.named_parameters():
        clear = old.grad.abs() > 1e-4  # Adam's first step is the gradient's sign
        assert clear.any() and torch.allclose(
            (old - weights[name])[clear], 0.01 * old.grad[clear].sign(), atol=1e-4
        )


@pytest.mark.parametrize(("layer", "bias"), [(2, 0.3), ("all", 0.3), (2, None)])
def test_psr(model, cats, layer, bias):
    options = PSR(layer=layer, answers="examples", loss="states", template="Mention {{ concept }}.")
    layers = options.layers(model)
    z, u = (noise(len(layers), 32, seed=seed).requires_grad_() for seed in (1, 2))
    if bias is None:  # so that the gate is all but shut
        bias = 0.2 - (model.activations(cats.examples[2:3], 2)[0] @ u[0]).max().item() / model.norms[2]
    training = training_of(options, model, cats, vectors=z, probes=u, biases=torch.full([len(layers)], bias))
    text, shut = Text(*model.encode(cats.examples[2])), []
    prompted = model.prompt(Item(cats.examples[2].instruction), Steering("Mention cats."))
    start, count = len(text.prompt), len(text.answer)

    def change(n, norm):
        def edit(h):
            gate = (h[start:] @ u[n] / norm + bias).relu()
            shut.append((1 - gate.sum()).relu())
            return torch.cat([h[:start], h[start:] + gate[:, None] * z[n] * norm / 32**0.5])

        return edit

    states = stock(model, text, {at: change(n, model.norms[at]) for n, at in enumerate(layers)})[1]
    targets = stock(model, Text(prompted, text.answer))[1]
    errors = [(states[at][-count:] - targets[at][-count:]).square().mean() for at in range(layers[0], 4)]
    actual = loss_of(options, training, options.lessons(training)[1])
    same_with_gradients(actual, sum(errors) / len(errors) + sum(shut), z, u)


def test_psr_does_not_count_padding_as_an_open_gate(model, cats):
    options = PSR(layer=1, answers="examples", loss="states")
    weights = {"vectors": noise(1, 32), "probes": torch.zeros(1, 32), "biases": torch.tensor([0.01])}
    training = training_of(options, model, cats, **weights)
    lessons = options.lessons(training)
    together = sum(losses(training.passes, [(options.term(training, lesson), 1.0) for lesson in lessons]))
    alone = sum(loss_of(options, training, lesson) for lesson in lessons)
    assert together.item() == pytest.approx(alone.item(), abs=1e-3)


def test_psr_learns_the_prompts_effect_and_scales_it(model, cats):
    options = PSR(layer=1, answers="examples", loss="states", epochs=10)
    training = training_of(options, model, cats)
    lesson, weights = options.lessons(training)[1], options.fit(model, cats)
    before, after = (
        loss_of(options, replace(training, weights=w), lesson) for w in (options.initial(training), weights)
    )
    assert after < before

    def shift(concept, strength):
        edits = PSR(layer=1, strength=strength).steer(model, concept, weights).edits
        return torch.sub(*(training.passes.states([EditedText(lesson[0], e)], [1])[0] for e in (edits, ())))

    assert torch.allclose(shift(replace(cats, goal="suppress"), 2), -2 * shift(cats, 1), atol=1e-3)
    [hidden] = model.activations(cats.examples[:1], 1)
    assert options.detect(model, cats, weights, cats.examples[:1]) == [(hidden @ weights["vectors"][0]).max()]


def test_psr_imitates_the_prompted_answers_that_show_the_concept(model, cats):
    options = PSR()
    given = PSR(answers="examples", loss="states").demonstrations(training_of(options, model, cats))
    own = [Text(text.prompt, greedy(model, text.prompt, len(text.answer))) for _, text in given]
    said = model.tokenizer.decode(own[1].answer)
    concept = replace(cats, keywords=(said,))
    training = training_of(options, model, concept)
    assert PSR(loss="states").demonstrations(training) == [(given[1][0], own[1])]
    stand_in, lesson = options.lessons(training)
    assert stand_in == (Text(*model.encode(cats.examples[0])), None)
    training.weights = options.initial(training) | {"vectors": torch.zeros(1, 32)}
    likelihood = stock(model, Text(given[1][0], own[1].answer))[0].mean()
    assert loss_of(options, training, lesson).item() == pytest.approx(-likelihood.item())


def test_psr_detects_the_concept_where_it_has_no_keywords(model, cats):
    assert shows_concept(model, replace(cats, keywords=()), cats.examples[2:]) == [True, False]


def test_psr_learns_from_the_examples_where_the_model_ignores_its_prompt(model, cats):
    options = PSR(layer=1, steps=2)
    training = training_of(options, model, cats)
    lesson = options.lessons(training)[0]
    training.weights = options.initial(training) | {"vectors": torch.zeros(1, 32)}
    loss = loss_of(options, training, lesson)
    assert loss.item() == pytest.approx(-stock(model, Text(*model.encode(cats.examples[0])))[0].mean().item())
    assert options.steer(model, cats, options.fit(model, cats)).settings["teacher"] == "examples"


@pytest.mark.parametrize("name", ["loreft", "lora", "sft"])
def test_a_strength_scales_the_learned_change(model, cats, name):
    kind = method.find(name)
    weights, text = kind(epochs=1).fit(model, cats), Text(*model.encode(cats.examples[0]))

    def change(strength):
        steering = kind(strength=strength).steer(model, cats, weights)
        with (
            adapted(model.module, steering.adapter),
            edited(model.blocks, [steering.edits], [len(text.prompt)]),
        ):
            steered = stock(model, text)[0]
        return steered - stock(model, text)[0]

    small = change(0.01)
    assert not change(0).any() and small.any()
    assert (change(0.02) - 2 * small).norm() < 0.1 * small.norm()
