"""Tests a method against the rules that caching, batching and fair comparison rely on."""

from typing import Any

import torch
from torch import Tensor

from harness.config.decoding import Decoding
from harness.config.models import ModelSpec
from harness.config.source import Source
from harness.data.concepts import load_concepts
from harness.engine.backend import open_backend
from harness.errors import SteerboardError
from harness.methods.base import Method, method
from harness.model.capture import capture
from harness.model.loading import load_model
from harness.model.model import Model, Weights
from harness.records import Concept, Item
from harness.runner.rows import Recipe
from harness.runner.variants import Variant
from harness.steering import Edit, Site, Steering

TOKENS = 8  # that an edit is tried on
SINK_SHIFT = 5  # how many times the other tokens' size and shift the first token may be moved
ITEMS = (Item("Hello."), Item("Give me three ideas for a quiet weekend at home, and say why each is good."))


def check_method(
    name: str, options: dict[str, Any] | None = None, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
) -> list[str]:
    """The rules that a registered method keeps. Raises SteerboardError at the first that it breaks."""
    part = Source(options or {}, keys=(name,)).parse(method.find(name))
    loaded = load_model(Source({"name": model, "dtype": "float32"}).parse(ModelSpec))
    [concept] = load_concepts(Source(["the Eiffel Tower"]))
    kept: list[str] = []

    def require(holds: bool, rule: str, advice: str = "") -> None:
        if not holds:
            raise SteerboardError(f"'{name}' breaks a rule: {rule}. {advice}".strip())
        kept.append(rule)

    before = _state(loaded)
    weights, again = _fit(part, loaded, concept), _fit(part, loaded, concept)
    require(
        all(torch.is_tensor(w) and w.isfinite().all() for w in weights.values()), "fit gives finite tensors"
    )
    require(all(torch.allclose(weights[k], again[k], atol=1e-5) for k in weights), "fitting is repeatable")
    require(_state(loaded) == before, "fitting leaves the model as it was")
    if part.can("detect") and not part.rater():
        scores = part.detect(loaded, concept, weights, concept.examples)
        is_whole = len(scores) == len(concept.examples) and bool(torch.tensor(scores).isfinite().all())
        require(is_whole, "detect gives a finite score for each text")
    if part.can("steer"):
        backend = open_backend(loaded.module, loaded.stop_tokens)
        require(isinstance(part.steer(loaded, concept, weights), Steering), "steer gives a Steering")
        recipe = Recipe(name, concept, (part,), Decoding())
        variant = Variant(
            loaded, lambda: backend, recipe, [weights], Decoding(max_new_tokens=6, temperature=0)
        )
        steering = variant.steering
        require(
            all(0 <= edit.layer < loaded.depth for edit in steering.edits), "edits name the model's layers"
        )
        is_pure = all(_is_per_token(edit, loaded, concept) for edit in steering.edits)
        require(is_pure, "each edit is a pure function of one token, and leaves its input alone")
        require(
            all(_spares_first_token(edit, loaded, concept) for edit in steering.edits),
            "no edit moves the first token far more than the others",
            "That token is the model's attention sink, and moving it wrecks the answer. "
            "Give the edit `positions=Positions(first=False)`.",
        )
        alone = [variant.generate([item])[0] for item in ITEMS]
        require(alone == variant.generate(ITEMS), "an answer does not depend on its batch")
        require(_state(loaded) == before, "steering leaves the model as it was")
    return kept


def _fit(part: Method, model: Model, concept: Concept) -> Weights:
    return next(iter(list(type(part).fit_many(model, [(part, concept)]))))


def _state(model: Model) -> Any:
    parts = [(p.training, len(p._forward_hooks), len(p._forward_pre_hooks)) for p in model.module.modules()]
    return model.describe(), parts, [weight.requires_grad for weight in model.module.parameters()]


def _arguments(edit: Edit, model: Model, concept: Concept, count: int) -> tuple[Site, list[Tensor]]:
    """What the edit takes beside the states of a text's first tokens: their site, and any memory."""
    position = torch.arange(count, device=model.device)
    strength = torch.tensor([edit.strength] * count, dtype=torch.float32, device=model.device)
    memory = []
    if edit.memory:
        read = model.activations(concept.examples[:1], edit.memory.layer)[0].to(model.device)
        memory = [edit.memory.summarize(read).float().reshape(1, -1).repeat(count, 1)]
    return Site(position, position < 3, strength), memory


def _spares_first_token(edit: Edit, model: Model, concept: Concept) -> bool:
    """The first state can be a hundred times the others' size, and so can a change in proportion to it."""
    prompt, place = model.prompt(ITEMS[0]), (edit.layer, edit.module)
    if not edit.positions.select(torch.tensor(0), torch.tensor(len(prompt))):
        return True
    [(_, states)] = capture(model.module, [prompt], [place])
    hidden = states[place].float().to(model.device)
    site, memory = _arguments(edit, model, concept, len(hidden))
    shifts = (edit.change(hidden.clone(), site, *memory) - hidden).norm(dim=-1)
    usual = torch.maximum(shifts[1:].median(), hidden[1:].norm(dim=-1).median())
    return bool(shifts[0] <= SINK_SHIFT * usual)


def _is_per_token(edit: Edit, model: Model, concept: Concept) -> bool:
    """On real states of unlike sizes, so that any mixing of tokens shows beside the edit's own size."""
    states = torch.cat(model.activations(concept.examples[:2], edit.layer, edit.module))[:TOKENS]
    hidden = (states * torch.logspace(-0.5, 0.5, len(states))[:, None]).to(model.device)
    site, memory = _arguments(edit, model, concept, len(hidden))
    given = hidden.clone()
    together = edit.change(given, site, *memory)
    singly = [
        edit.change(hidden[[i]], Site(*(part[[i]] for part in site)), *(value[[i]] for value in memory))
        for i in range(len(hidden))
    ]
    if together.shape != hidden.shape or not torch.equal(given, hidden):
        return False
    allowed = 1e-4 * (together - hidden).norm(dim=-1) + 1e-5 * hidden.norm(dim=-1)
    return bool(((together - torch.cat(singly)).norm(dim=-1) <= allowed).all())
