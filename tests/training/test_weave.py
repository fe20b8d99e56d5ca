from dataclasses import replace

import pytest
import torch
from tiny import SMOL
from torch.nn.functional import normalize
from torch.testing import assert_close
from training_reference import loss_of, noise, stock, training_of

from harness.config.decoding import Decoding
from harness.config.models import ModelSpec
from harness.config.source import Source
from harness.data.concepts import load_concepts
from harness.engine.backend import open_backend
from harness.engine.request import Request
from harness.errors import SteerboardError
from harness.methods.latch import discriminant, read
from harness.methods.weave import FRAMES, Weave
from harness.model.capture import capture
from harness.model.edits import edited
from harness.model.loading import load_model
from harness.records import Item
from harness.runner.check import check_plan
from harness.runner.plan import read_plan


def states(model, tokens, prompt_length, edits, layer):
    with edited(model.blocks, [edits], [prompt_length]):
        return next(capture(model.module, [tokens], [(layer, "")]))[1][layer, ""]


def test_the_loss_is_that_of_the_lead_and_the_name_under_a_unit_vector(model, cats):
    options, vectors = Weave(layer=2), 3 * noise(1, model.width)
    training = training_of(options, model, cats, vectors=vectors)
    text, _ = lesson = options.lessons(training)[1]
    assert model.tokenizer.decode(text.answer) == FRAMES[1][1] + " much like cats"
    is_answer = torch.arange(len(text.prompt + text.answer))[:, None] >= len(text.prompt)
    shift = is_answer * 0.35 * model.norms[2] * normalize(vectors)
    log_probs, _ = stock(model, text, {2: lambda h: h + shift})
    assert_close(loss_of(options, training, lesson), -log_probs[-3:].sum())


def test_a_probe_reads_one_and_zero_and_ignores_a_noisy_direction():
    spread, gap = torch.tensor([1.0, 30.0]), torch.tensor([8.0, 8.0])
    positive, negative = noise(500, 2) * spread + 5 + gap, noise(500, 2, seed=1) * spread + 5
    probe = discriminant(positive, negative, ridge=0.001)
    assert read(probe, positive).mean() == pytest.approx(1) and read(probe, positive).min() > 0.4
    assert read(probe, negative).mean() == pytest.approx(0, abs=1e-5)


def test_it_cannot_suppress(model, cats):
    with pytest.raises(SteerboardError, match="can only add"):
        Weave().fit(model, replace(cats, goal="suppress"))


@pytest.fixture(scope="module")
def real():
    """The probe needs a trained model to find a name."""
    model = load_model(ModelSpec(name=SMOL, dtype="float32", device="cpu"))
    [concept] = load_concepts(Source(["volcanoes"]))
    weights = Weave().fit(model, concept)
    return model, weights, lambda **options: Weave(**options).steer(model, concept, weights)


def test_the_vector_is_added_from_the_delay_until_the_name(real):
    model, weights, steer = real
    prompt, layer = model.prompt(Item("Why does bread rise?")), steer().settings["layer"]
    before = model.chat.encode("Bread rises because yeast gives off a gas, a little like")
    after = model.chat.encode(" volcanoes. The bubbles are caught in the dough, which swells as it warms up.")
    tokens, name = prompt + before + after, len(prompt + before)
    plain, latched, unlatched, idle = (
        states(model, tokens, len(prompt), edits, layer)
        for edits in ((), steer(delay=4).edits, steer(delay=4, latch=False).edits, steer(strength=0).edits)
    )
    push, position = 0.5 * model.norms[layer] * weights["vectors"], torch.arange(len(tokens))[:, None]
    assert_close(idle, plain)
    assert_close(unlatched, plain + (position >= len(prompt) + 4) * push)
    assert_close(latched, plain + ((position >= len(prompt) + 4) & (position < name)) * push)


def test_answers_name_the_concept_and_the_latch_stops_them_from_dwelling_on_it(real):
    model, _, steer = real
    asked = [
        model.prompt(Item(text)) for text in ("What is a bank?", "Why do dogs bark?", "How do I run faster?")
    ]
    decoding = Decoding(max_new_tokens=48, temperature=0)
    requests = [Request(p, decoding, steer(latch=latch).edits) for latch in (True, False) for p in asked]
    done = sorted(open_backend(model.module, model.stop_tokens).generate(requests), key=lambda one: one.index)
    counts = [model.tokenizer.decode(one.tokens).lower().count("volcan") for one in done]
    assert min(counts[:3]) >= 1 and sum(counts[:3]) < sum(counts[3:])


def test_a_strength_without_a_unit_can_be_taken_by_another_row():
    methods = {"weave": {"strength": 0.3}, "plain": {"method": "weave", "strength": {"from": "weave"}}}
    lines = check_plan(read_plan(Source({"model": SMOL, "concepts": ["owls"], "methods": methods})))
    assert [line.examples[0].methods[0].strength for line in lines] == [0.3, 0.3]
