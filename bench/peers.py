"""What a researcher would write without Steerboard."""

from functools import partial
from math import inf
from statistics import fmean
from time import perf_counter

import torch

from bench import workload
from bench.features import layers_and_vectors
from harness.engine.backend import LocalBackend
from harness.engine.request import Completion
from harness.model.blocks import hooked

BATCH_SIZES = (32, 64, 128, 256, *((512,) if torch.cuda.is_available() else ()))
# Tokens of padding that cost about as much as one step of one more batch.
PADDING_PER_STEP = 300 if torch.cuda.is_available() else 20
LOOP_ROWS = 3

torch.backends.cuda.enable_cudnn_sdp(False)  # it plans each new length, which makes a step 3 times slower


@torch.inference_mode()
def best_batch_size(case, folder):
    """The size with the most rows a second, at a step halfway through an average row."""
    model = workload.load(case)
    prompts = workload.prompts(model, folder)
    length, rates = int(fmean(map(len, prompts))) + case.new_tokens // 2, {}
    for size in BATCH_SIZES:
        ids = torch.ones(size, length + 3, dtype=torch.long, device=model.device)
        cache = model.module(ids[:1, :length], logits_to_keep=1).cache
        cache.reorder_cache(torch.zeros(size, dtype=torch.long, device=model.device))
        ids[0, 0], times = 0, []  # as a mask it has padding, which real batches do
        for step in range(1, 4):
            start, mask = perf_counter(), ids[:, : length + step]
            model.module(ids[:, :1], attention_mask=mask, cache=cache).logits[0, 0, 0].item()
            times.append(perf_counter() - start)
        rates[size] = size / min(times)
    return {"size": max(rates, key=rates.__getitem__)}


@torch.inference_mode()
def generate(case, folder, size, compiled=False):
    """Length-sorted `generate` with a hook, and all strengths in one batch.

    Compiled, it has a static cache, and each batch first runs once outside the `seconds`.
    """
    model, tokens, compiling = workload.load(case), 0, 0.0
    settings = _settings(case, model) | ({"cache_implementation": "static"} if compiled else {})
    begin = perf_counter()
    rows = workload.rows(case, model, folder)
    layers, vectors = layers_and_vectors(model, case.features)
    for batch in _batches(rows, size, inf if compiled else PADDING_PER_STEP * case.new_tokens):
        ids, mask = _padded(model, [prompt for prompt, _ in batch])
        strengths = torch.tensor([value for _, value in batch], device=model.device)[:, None, None]
        sink = mask.cumsum(1)[:, :, None] == 1
        steer = partial(_steer, case.mode, strengths, sink)
        hooks = {
            (layer, case.module): partial(steer, vectors[layers == layer].to(model.device))
            for layer in layers.tolist()
        }
        with hooked(model.blocks, hooks):
            if compiled:
                start = perf_counter()
                model.module.generate(ids, attention_mask=mask, **settings).tolist()
                compiling += perf_counter() - start
            output = model.module.generate(ids, attention_mask=mask, **settings)
        tokens += sum(_length(answer, model) for answer in output[:, ids.shape[1] :].tolist())
    seconds = perf_counter() - begin - compiling
    return {"tokens": tokens, "seconds": seconds, "whole": seconds, "compiling": compiling}


class GenerateBackend(LocalBackend):
    """Answers a run's requests as `generate` above does. Each must add one vector, all at the same layer."""

    def __init__(self, model, case, size):
        super().__init__(model.module, model.stop_tokens, "auto")
        self.model, self.case, self.size = model, case, size

    def generate(self, requests, on_token=None):
        rows = [(request.prompt, (index, request.edits[0])) for index, request in enumerate(requests)]
        rows.sort(key=lambda row: len(row[0]))
        for batch in _batches(rows, self.size, PADDING_PER_STEP * self.case.new_tokens):
            yield from self._answer(batch)

    @torch.inference_mode()
    def _answer(self, batch):
        ids, mask = _padded(self.model, [prompt for prompt, _ in batch])
        indices, edits = zip(*(job for _, job in batch), strict=True)
        added = torch.stack([edit.strength[0] * edit.change.vectors for edit in edits]).to(self.module.dtype)
        [layer] = {edit.layer for edit in edits}
        with hooked(self.model.blocks, {layer: partial(torch.add, added)}):
            output = self.module.generate(ids, attention_mask=mask, **_settings(self.case, self.model))
        done = []
        for index, answer in zip(indices, output[:, ids.shape[1] :].tolist(), strict=True):
            length = _length(answer, self.model)
            reason = "length" if length == self.case.new_tokens else "stop"
            done.append(Completion(index, tuple(answer[:length]), reason))
        return done


@torch.inference_mode()
def surprise(case, folder, size=8):
    """Length-sorted batches through the ordinary forward pass."""
    model, found = workload.load(case), []
    texts = sorted(workload.answered(case, model, folder), key=lambda pair: len(pair[0] + pair[1]))
    start = perf_counter()
    for first in range(0, len(texts), size):
        found += _surprises(model, texts[first : first + size])
    return {"tokens": sum(len(a) for _, a in texts), "seconds": perf_counter() - start, "mean": fmean(found)}


@torch.no_grad()
def loop(case, folder):
    """The study's way, on a few of the rows: nnsight, one prompt at a time, then its metrics."""
    import nnsight

    model, tokens, scores = workload.load(case), 0, []
    rows = workload.rows(case, model, folder)
    (layer,), (vector,) = layers_and_vectors(model, 1)
    traced = nnsight.TransformersModel(model.module, task="text-generation", tokenizer=model.tokenizer)
    start = perf_counter()
    for prompt, value in (rows[len(rows) * (2 * n + 1) // (2 * LOOP_ROWS)] for n in range(LOOP_ROWS)):
        with traced.generate(**_settings(case, model)) as tracer:
            with tracer.invoke(input_ids=torch.tensor([prompt], device=model.device)):
                for _ in tracer.iter[: case.new_tokens]:
                    traced.model.layers[int(layer)].output[:] += value * vector.to(model.device)
            with tracer.invoke():
                output = nnsight.save(tracer.result)
        answer = tuple(output[0, len(prompt) :].tolist())
        trigrams = {answer[n : n + 3] for n in range(len(answer) - 2)}
        scores.append(
            (_surprises(model, [(prompt, answer)]), trigrams, "eiffel" in model.tokenizer.decode(answer))
        )
        tokens += _length(answer, model)
    return {"tokens": tokens, "seconds": perf_counter() - start}


def _batches(rows, size, max_padding):
    batch = []
    for row in rows:
        if len(batch) == size or sum(len(row[0]) - len(prompt) for prompt, _ in batch) > max_padding:
            yield batch
            batch = []
        batch.append(row)
    yield batch


def _padded(model, sequences):
    width = max(map(len, sequences))
    ids = torch.tensor([[-1] * (width - len(one)) + list(one) for one in sequences], device=model.device)
    return ids.clamp(min=0), (ids >= 0).long()


def _steer(mode, strengths, sink, vectors, hidden):
    if mode == "add":
        return (hidden + strengths * vectors.sum(0)).to(hidden.dtype)
    moved = (hidden + (strengths - hidden.float() @ vectors.T) @ vectors.pinverse().T).to(hidden.dtype)
    return moved if hidden.shape[1] == 1 else torch.where(sink, hidden, moved)


def _settings(case, model):
    settings, stops = dict(case.generation), sorted(model.stop_tokens)
    temperature = settings.pop("temperature")
    sampling = (
        {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
    )
    return settings | sampling | {"eos_token_id": stops, "pad_token_id": stops[0]}


def _length(answer, model):
    return next((n for n, token in enumerate(answer) if token in model.stop_tokens), len(answer))


def _surprises(model, texts):
    ids, mask = _padded(model, [prompt + answer for prompt, answer in texts])
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    logits = model.module(ids, attention_mask=mask, position_ids=positions, use_cache=False).logits
    chosen = logits.float().log_softmax(-1)[:, :-1].gather(2, ids[:, 1:, None])
    return [-row[-len(answer) :].mean().item() for row, (_, answer) in zip(chosen, texts, strict=True)]
