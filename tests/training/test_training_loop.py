"""What holds for every trained method."""

import gc
from contextlib import nullcontext
from dataclasses import replace

import cloudpickle
import pytest
import torch
from torch.testing import assert_close
from training_reference import TRAINED, but_first, counting, noise, stock, training_of

from harness.engine.backend import open_backend
from harness.engine.request import Continuation
from harness.errors import SteerboardError
from harness.methods.base import method
from harness.methods.example_states import shared_prefix
from harness.methods.lora import LoRA
from harness.methods.ssv import SSV
from harness.methods.training.loop import Trainer, schedule
from harness.methods.training.passes import Passes
from harness.methods.training.texts import EditedText, Text
from harness.model.edits import edited
from harness.model.model import Model
from harness.records import Example
from harness.steering import Add, Edit, Positions

TEXTS = [Text((1, 5, 9), (7, 8, 30, 4)), Text((1,), (6,)), Text((1, 2, 3, 4, 5, 6), (11, 12))]


def short(name, **options):
    quick = {"epochs": 2, "batch_size": 2} | (
        {"answers": "examples", "loss": "states"} if name == "psr" else {}
    )
    return method.find(name)(**quick | options)


def likelihood(model, concept, steering=None, label=1):
    """Of the examples with this label, by the engine."""
    edits, adapter = (steering.edits, steering.adapter) if steering else ((), None)
    texts = [Continuation(*model.encode(e), edits) for e in concept.examples if e.label == label]
    with adapter(model.module) if adapter else nullcontext():
        return sum(sum(one.log_probabilities) for one in open_backend(model.module, []).likelihoods(texts))


def condition(module):
    parts = [(n, id(p), p.training, list(p._forward_hooks), set(vars(p))) for n, p in module.named_modules()]
    weights = [(w.data_ptr(), w.requires_grad, w.grad, w.double().sum().item()) for w in module.parameters()]
    return parts, weights


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "qwen3", "gpt2", "gpt_neox"])
def test_replayed_passes_give_the_stock_probabilities(make_model, architecture):
    model = make_model(architecture)
    edits = [Edit(1, Add(noise(1, 32))), Edit(2, Add(noise(1, 32, seed=1)))]
    passes = Passes(model.module, 1)
    assert passes.frozen == 1
    for text, read in zip(TEXTS, passes.log_probs([EditedText(text, edits) for text in TEXTS]), strict=True):
        with edited(model.blocks, [edits], [len(text.prompt)]):
            logits = model.module(torch.tensor([text.prompt + text.answer])).logits[0, len(text.prompt) - 1 :]
        assert torch.allclose(read, logits.log_softmax(-1)[range(len(read)), text.answer], atol=1e-4)


@pytest.mark.parametrize("module", ["", "mlp.down_proj", "heads"])
def test_rows_that_share_tokens_give_each_owner_its_own_gradient(model, module):
    """The vectors are equal in value, and one of them edits only answers."""
    vectors = [noise(1, 32).requires_grad_() for _ in range(3)]
    places = [Positions(), Positions(), Positions(prompt=False)]
    rows = [
        EditedText(text, [Edit(1, Add(vector), positions=positions, module=module)], owner=owner)
        for owner, (vector, positions) in enumerate(zip(vectors, places, strict=True))
        for text in (*TEXTS, Text((1, 5), (9, 7, 8)), Text((1, 5, 9), (7, 3)))
    ]
    passes = Passes(model.module, 0)
    together = torch.cat(passes.log_probs(rows))
    alone = torch.cat([passes.log_probs([row])[0] for row in rows])
    assert_close(together, alone, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(read.sum(), vectors) for read in (together, alone))
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_a_concepts_texts_share_their_opening_and_padding_costs_nothing(make_model, cats):
    model, tokens = make_model(), []
    model.blocks[3].mlp.down_proj.forward = counting(model.blocks[3].mlp.down_proj.forward, tokens)
    SSV(layer=1, epochs=1).fit(model, cats)
    texts = [sum(model.encode(example), ()) for example in cats.examples if example.label]
    assert len(texts[0]) != len(texts[1])
    assert tokens[-1] == len(texts[0] + texts[1]) - len(shared_prefix(model))


def test_blocks_that_hand_on_more_than_their_states_are_not_skipped(make_model):
    model, shared = make_model(), {}
    model.module.register_forward_pre_hook(lambda *_: shared.clear())
    model.blocks[0].mlp.register_forward_hook(lambda _, __, out: shared.update(early=out))
    model.blocks[3].mlp.register_forward_hook(lambda _, __, out: out + shared.pop("early"))
    passes = Passes(model.module, 1)
    assert passes.frozen == -1
    assert torch.allclose(passes.log_probs([EditedText(TEXTS[0])])[0], stock(model, TEXTS[0])[0], atol=1e-4)


def test_frozen_blocks_run_once_and_the_head_only_on_answers(make_model, cats):
    model, seen = make_model(), {"low": [], "head": []}
    for name, part in (("low", model.blocks[0].mlp), ("head", model.module.lm_head)):
        part.register_forward_hook(lambda _, __, out, name=name: seen[name].append(out.shape[:2].numel()))
    counts = []
    assert model.norms  # measured once, and not as a part of training
    seen.update(low=[], head=[])
    for epochs in (1, 5):
        SSV(layer=1, epochs=epochs, start="zero").fit(model, cats)
        counts.append({name: sum(sizes) for name, sizes in seen.items()})
        seen.update(low=[], head=[])
    assert counts[0]["low"] == counts[1]["low"]
    assert counts[1]["head"] - counts[0]["head"] == 4 * sum(
        len(model.encode(e)[1]) for e in cats.examples if e.label
    )


def test_ssv_is_adam_on_the_token_mean_nll(model, cats):
    options = SSV(layer=1, epochs=4, lr=0.1, start="zero")
    texts, vector = options.lessons(training_of(options, model, cats)), torch.zeros(32, requires_grad=True)
    optimizer = torch.optim.Adam([vector], lr=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 4)
    for _ in range(4):
        optimizer.zero_grad()
        (
            -torch.cat([stock(model, t, {1: but_first(lambda h: h + vector)})[0] for t in texts]).mean()
        ).backward()
        torch.nn.utils.clip_grad_norm_([vector], 1)
        optimizer.step()
        schedule.step()
    assert torch.allclose(options.fit(model, cats)["vectors"][0], vector / vector.norm(), atol=1e-4)


@pytest.mark.parametrize("name", TRAINED)
def test_a_result_does_not_depend_on_its_neighbours(model, cats, rain, name):
    options = short(name)
    _, beside = type(options).fit_many(model, [(short(name, epochs=1), cats), (options, rain)])
    torch.manual_seed(123)
    for key, alone in options.fit(model, rain).items():
        assert torch.allclose(beside[key], alone, atol=1e-4)


@pytest.mark.parametrize("kind", [SSV, LoRA])
def test_concepts_share_forward_passes(make_model, cats, rain, kind):
    model, rows = make_model(), []
    model.blocks[3].mlp.register_forward_hook(lambda _, __, out: rows.append(len(out)))
    list(kind.fit_many(model, [(kind(epochs=1), cats), (kind(epochs=1), rain)]))
    assert max(rows) == 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", [name for name in TRAINED if name != "psr"])
def test_it_steers_toward_the_concept_and_leaves_the_model_alone(make_model, cats, name, dtype):
    model = make_model()
    before = condition(model.module.to(dtype))
    options = short(
        name,
        epochs=6 if name == "sft" else 3,
        **({"strength": 0.1} if name in ("ssv", "reft_r1", "reps") else {}),
    )
    with torch.no_grad():
        weights = options.fit(model, cats)
    steering = cloudpickle.loads(cloudpickle.dumps(options.steer(model, cats, weights)))
    gains = [
        likelihood(model, cats, steering, label) - likelihood(model, cats, None, label) for label in (1, 0)
    ]
    assert gains[0] > (gains[1] if name == "reps" else 0) + 0.1  # RePS trains a preference, not a likelihood
    assert condition(model.module) == before


@pytest.mark.parametrize("name", ["lora", "sft"])
def test_an_exception_inside_an_adapter_restores_the_model(model, cats, name):
    before, options = condition(model.module), short(name)
    adapter = options.steer(model, cats, options.fit(model, cats)).adapter
    with pytest.raises(KeyError), adapter(model.module):
        assert condition(model.module) != before
        raise KeyError
    assert condition(model.module) == before


@pytest.mark.parametrize("name", TRAINED)
def test_divergence_is_an_error_that_leaves_the_model_alone(make_model, cats, name):
    model = make_model()
    model.blocks[3].mlp.register_forward_hook(lambda _, __, out: out * float("nan"))
    before = condition(model.module)
    with pytest.raises(SteerboardError, match="diverged at step 1"):
        short(name).fit(model, cats)
    assert condition(model.module) == before


@pytest.mark.parametrize("name", ["loreft", "lora", "sft"])
def test_suppressing_imitates_the_examples_without_the_concept(model, cats, name):
    flipped = replace(cats, examples=tuple(replace(e, label=1 - e.label) for e in cats.examples))
    expected = short(name).fit(model, flipped)
    for key, weight in short(name).fit(model, replace(cats, goal="suppress")).items():
        assert torch.equal(weight, expected[key])


def test_training_can_be_shortened(model, rain):
    options = SSV(max_examples=2, max_tokens=1)
    first = [model.encode(example) for example in rain.examples[0:4:2]]
    assert options.lessons(training_of(options, model, rain)) == [(p, answer[:1]) for p, answer in first]


@pytest.mark.parametrize(("count", "held_out"), [(1, 0), (4, 0), (16, 3), (500, 16)])
def test_the_budget_is_the_same_for_any_number_of_examples(count, held_out):
    found = schedule(SSV(steps=10), range(count), torch.Generator())
    trained = {lesson for batch in found.batches for lesson in batch}
    assert len(found.batches) == 10 and max(found.checks) == 10
    assert len(set(found.checked) - trained) == held_out


def test_epochs_go_through_every_example():
    found = schedule(SSV(epochs=3, batch_size=4), range(10), torch.Generator())
    assert sorted(lesson for batch in found.batches for lesson in batch) == sorted(3 * list(range(10)))


def test_the_weights_of_the_best_check_are_kept(model, cats, monkeypatch):
    scripted, seen = iter([9, 8, 5, 6, 7]), []

    def checked_loss(trainer):
        seen.append(trainer.training.weights["vectors"].detach().clone())
        return next(scripted)

    monkeypatch.setattr(Trainer, "checked_loss", checked_loss)
    weights = SSV(steps=4).fit(model, cats)
    assert torch.allclose(weights["vectors"] * weights["lengths"], seen[2], atol=1e-5)


@pytest.mark.parametrize("name", ["ssv", "lora"])
def test_a_fit_that_learned_nothing_is_an_error(model, cats, name):
    with pytest.raises(SteerboardError, match="'cats' learned nothing"):
        short(name, lr=1e-9).fit(model, cats)


@pytest.mark.parametrize("name", TRAINED)
def test_default_rates_follow_the_size_of_the_states(make_model, cats, name):
    """The larger model computes the same function with states that are 16 times as long."""
    gains = []
    for factor in (1, 16):
        model = make_model(rms_norm_eps=1e-12)
        for path, weight in model.module.named_parameters():
            weight *= factor if path.split(".")[-2] in ("embed_tokens", "o_proj", "down_proj") else 1
        options = method.find(name)(steps=2)
        steering = options.steer(model, cats, options.fit(model, cats))
        gains.append(likelihood(model, cats, steering) - likelihood(model, cats))
    assert gains[1] == pytest.approx(gains[0], rel=0.05)


@pytest.mark.parametrize("options", [{"steps": 5, "epochs": 1}, {"relative_lr": 0.1, "lr": 0.1}])
def test_alternatives_are_refused_together(options):
    with pytest.raises(ValueError, match="give one of them"):
        SSV(**options)


def test_the_seed_changes_the_result(model, rain):
    other = Model(model.module, model.chat, seed=1)
    assert not torch.allclose(
        *(short("reft_r1", start="random").fit(m, rain)["vectors"] for m in (model, other))
    )


def test_a_part_of_a_block_can_be_trained_on(model, cats):
    options = SSV(layer=0, module="mlp", strength=0.05)
    assert likelihood(model, cats, options.steer(model, cats, options.fit(model, cats))) > likelihood(
        model, cats
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lora", {"modules": ["oproj"]}, "Did you mean 'o_proj'"),
        ("loreft", {"rank": 33}, "width, 32"),
        ("loreft", {"layers": [4]}, "layer 4"),
    ],
)
def test_bad_options_are_named(model, cats, name, options, message):
    with pytest.raises(SteerboardError, match=message):
        short(name, **options).fit(model, cats)


def test_a_concept_with_nothing_to_learn_from_is_named(model, cats):
    with pytest.raises(SteerboardError, match="'cats' has no example with label 1"):
        SSV().fit(model, replace(cats, examples=(Example("", 1), Example("plain", 0))))


def test_sft_frees_each_copy_of_the_model(model, cats, rain):
    def alive():
        return sum(type(one) is Passes for one in gc.get_objects())

    options = short("sft")
    gc.collect()
    before = alive()
    counts = [alive() for _ in type(options).fit_many(model, [(options, cats), (options, rain)])]
    assert max(counts) <= before + 1 and alive() == before
