"""The one training loop. Concepts share forward passes, and nothing else."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

import torch

from harness.errors import SteerboardError
from harness.methods.training.objective import Objective, Term, TrainingState
from harness.methods.training.passes import Passes
from harness.model.capture import batches
from harness.model.model import Model, Weights
from harness.progress import meter
from harness.records import Concept

# Tokens in one pass. A CPU is busy with few, and few rows of like length need little padding.
CPU_TOKENS, GPU_TOKENS = 512, 2048
MAX_GRADIENT_NORM = 1.0

Step = list[tuple[tuple[int, ...], Term, float]]  # the layers that a term reads, the term, and its share


def train(model: Model, jobs: Sequence[tuple[Objective, Concept]]) -> list[Weights]:
    passes = Passes(jobs[0][0].trainee(model), min(options.last_frozen(model) for options, _ in jobs))
    trainings = [TrainingState(model, concept, passes, _stream(model, concept)) for _, concept in jobs]
    learners = [_steps(options, training) for (options, _), training in zip(jobs, trainings, strict=True)]
    shown = 0.0
    with torch.enable_grad(), meter(len(jobs), "Training") as advance:
        for steps in zip_longest(*learners, fillvalue=()):
            done = sum(training.progress for training in trainings)
            advance(done - shown)
            shown = done
            _backward(passes, [part for step in steps for part in step])
    return [
        options.result(model, {name: weight.detach().cpu() for name, weight in training.weights.items()})
        for (options, _), training in zip(jobs, trainings, strict=True)
    ]


def _stream(model: Model, concept: Concept) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(f"{model.seed} {concept.name}".encode()))


def _steps(options: Objective, training: TrainingState) -> Iterator[Step]:
    """Yields each step's terms, and takes the step once their gradients are in."""
    model, lessons = training.model, options.lessons(training)
    training.weights = {
        name: weight if weight.requires_grad else weight.to(model.device).requires_grad_()
        for name, weight in options.initial(training).items()
    }
    weights, layers = list(training.weights.values()), tuple(options.reads(model))
    optimizer = torch.optim.Adam(weights, fused=True)
    order = [
        batch.tolist()
        for _ in range(options.epochs)
        for batch in torch.randperm(len(lessons), generator=training.stream).split(options.batch_size)
    ]
    for number, batch in enumerate(order):
        training.progress = number / len(order)
        terms = [options.term(training, lessons[index]) for index in batch]
        total = sum(term.size for term in terms)
        yield [(layers, term, term.size / total) for term in terms]
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM)):
            raise SteerboardError(
                f"training for '{training.concept.name}' diverged at step {number + 1}. "
                "Lower `lr`, or use a dtype other than float16."
            )
        optimizer.param_groups[0]["lr"] = options.lr * (1 - training.progress)
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            options.constrain(training.weights)


def _backward(passes: Passes, step: Step) -> None:
    groups = defaultdict(list)
    for layers, term, share in step:
        groups[layers].append((term, share))
    budget = CPU_TOKENS if passes.module.device.type == "cpu" else GPU_TOKENS
    for layers, parts in groups.items():
        sizes = [len(t.rows) * max(len(r.text.prompt + r.text.answer) for r in t.rows) for t, _ in parts]
        for batch in batches(sizes, budget):
            chosen = [parts[index] for index in batch]
            rows = [row for term, _ in chosen for row in term.rows]
            read = iter(passes.states(rows, layers) if layers else passes.log_probs(rows))
            losses = [share * term.loss(*islice(read, len(term.rows))) for term, share in chosen]
            torch.stack(losses).sum().backward()
