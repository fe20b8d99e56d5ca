"""Each trained method as a researcher would write it: peft or a hook, and one concept at a time.

They take Steerboard's batches, rates and random draws, so that both sides end with the same weights.
"""

from contextlib import ExitStack
from copy import deepcopy
from statistics import fmean
from time import perf_counter, process_time

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch.nn.functional import cross_entropy, logsigmoid, normalize

from harness.engine.shadow import shadow
from harness.methods.loreft import orthonormal
from harness.methods.reps import START_STRENGTH
from harness.methods.training.base import spread
from harness.methods.training.loop import concept_stream, schedule
from harness.methods.training.objective import TrainingState
from harness.model.capture import padded

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def clock():
    """Processor seconds, or on a GPU the seconds on the wall once it has finished its work."""
    if DEVICE == "cpu":
        return process_time()
    torch.cuda.synchronize()
    return perf_counter()


class Batch:
    def __init__(self, texts):
        self.ids = padded([text.prompt + text.answer for text in texts], DEVICE)
        self.position = torch.arange(self.ids.shape[1], device=DEVICE)[None]
        self.start = self.ids.new_tensor([[len(text.prompt)] for text in texts])
        self.mask = self.position < self.start + self.ids.new_tensor([[len(text.answer)] for text in texts])
        self.answer = self.mask & (self.position >= self.start)
        self.not_first = (self.position > 0)[..., None]


class Peer:
    def __init__(self, model, options, concept):
        self.model, self.module, self.options = model, model.module, options
        self.state = TrainingState(model, concept, passes=None, stream=concept_stream(model, concept))
        self.layer = model.layer(None)
        self.checking_seconds = 0.0

    def train(self):
        options, state = self.options, self.state
        with torch.no_grad():
            plan = schedule(options, self.lessons(), state.stream)
            self.weights = {n: w.to(DEVICE).requires_grad_() for n, w in self.initial().items()}
            state.weights = self.weights
        groups = [{"params": [w], "lr": options.rate(state, name)} for name, w in self.weights.items()]
        optimizer = torch.optim.Adam(groups, fused=True)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(plan.batches))
        self.check(plan.checked)
        best = torch.inf
        for step, lessons in enumerate(plan.batches):
            self.loss(lessons, step / len(plan.batches), state.stream).backward()
            torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            decay.step()
            with torch.no_grad():
                options.constrain(self.weights)
            if step + 1 in plan.checks and (loss := self.check(plan.checked)) < best:
                best, kept = loss, {n: w.detach().to("cpu", copy=True) for n, w in self.weights.items()}
        return options.result(self.model, kept)

    @torch.no_grad()
    def check(self, lessons):
        start = clock()
        loss = self.loss(lessons, 0.0, torch.Generator().manual_seed(0)).item()
        self.checking_seconds += clock() - start
        return loss

    def lessons(self):
        return self.options.texts(self.state, label=1)

    def initial(self):
        return self.options.initial(self.state)

    def changes(self, batch):
        return {}

    def loss(self, texts, progress, stream):
        batch = Batch(texts)
        return self.nll(batch, self.changes(batch))

    def run(self, module, batch, changes, **inputs):
        with ExitStack() as stack:
            for layer, change in changes.items():
                block = self.model.blocks[layer]
                stack.enter_context(block.register_forward_hook(lambda _, __, h, change=change: change(h)))
            return module(input_ids=batch.ids, attention_mask=batch.mask, use_cache=False, **inputs)

    def nll(self, batch, changes):
        return self.run(self.module, batch, changes, labels=batch.ids.masked_fill(~batch.answer, -100)).loss

    def states(self, batch, layers, changes):
        """The answers' states [layers, tokens, width]. The head does not run."""
        kept = []

        def keep(layer, hidden):
            hidden = changes[layer](hidden) if layer in changes else hidden
            kept.append(hidden[batch.answer])
            return hidden

        self.run(self.module.model, batch, {layer: lambda h, n=layer: keep(n, h) for layer in layers})
        return torch.stack(kept)

    def diffmean(self):
        batches = (Batch(self.options.texts(self.state, label)) for label in (1, 0))
        positive, negative = (self.states(batch, [self.layer], {}).mean(1) for batch in batches)
        return normalize(positive - negative)


class SSV(Peer):
    def changes(self, batch):
        return {self.layer: lambda h: h + batch.not_first * self.weights["vectors"]}


class ReftR1(Peer):
    def lessons(self):
        return self.options.texts(self.state, label=1) + self.options.texts(self.state, label=0)

    def initial(self):
        return {"vectors": self.diffmean()}

    def loss(self, texts, progress, stream):
        batch, vector, others = Batch(texts), normalize(self.weights["vectors"])[0], []

        def change(h):
            found = (h @ vector).relu() * batch.answer
            top = found.topk(self.options.top_k).values
            others.append((found.sum() - top.sum()) / batch.answer.sum())
            return h + batch.not_first * top.mean(1)[:, None, None] * vector

        return self.nll(batch, {self.layer: change}) + progress * self.options.l1 * others[0]


class RePS(Peer):
    def lessons(self):
        pairs = self.options.pairs(self.state)
        sums = [self.log_probs(Batch(pair), {}) for pair in pairs]
        return [
            (*pair, (plain - positive).item()) for pair, (positive, plain) in zip(pairs, sums, strict=True)
        ]

    def initial(self):
        length = START_STRENGTH * self.model.norms[self.layer] / fmean(self.options.factors)
        return {"vectors": length * self.diffmean()}

    def log_probs(self, batch, changes):
        logits = self.run(self.module, batch, changes).logits
        labels = batch.ids.masked_fill(~batch.answer, -100).roll(-1, 1)
        return -cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels).sum(1)

    def loss(self, lessons, progress, stream):
        total, vector = 0, self.weights["vectors"]
        for positive, plain, gap in lessons:
            factor = self.options.factors[torch.randint(len(self.options.factors), (), generator=stream)]
            batch = Batch([positive, plain, plain, positive])

            def change(h, factor=factor, batch=batch):
                removed = (h[2:] @ vector.T).relu() * vector / vector.square().sum()
                return torch.cat(
                    [h[:2] + batch.not_first * factor * vector, h[2:] - batch.not_first * removed]
                )

            means = self.log_probs(batch, {self.layer: change}) / batch.answer.sum(1)
            total -= logsigmoid(max(1, gap) * means[0] - means[1])
            total -= logsigmoid(max(1, -gap) * means[2] - means[3])
        return total / 2 / len(lessons)


class PSR(Peer):
    def lessons(self):
        self.state.extras["prompted"] = True
        self.matched = self.options.matched_layers(self.model)
        prompted = [text for _, text in self.options.demonstrations(self.state)]
        targets = self.states(Batch(prompted), self.matched, {}).split([len(t.answer) for t in prompted], 1)
        return list(zip(super().lessons(), targets, strict=True))

    def loss(self, lessons, progress, stream):
        texts, targets = zip(*lessons, strict=True)
        batch, shut = Batch(texts), []
        [(probe, bias, vector)] = self.options.gates(self.model, self.weights)

        def change(h):
            gate = (h @ probe + bias).relu() * batch.answer
            shut.append(((1 - gate.sum(1)).relu() * batch.answer.sum(1)).sum() / batch.answer.sum())
            return h + gate[..., None] * vector

        states = self.states(batch, self.matched, {self.layer: change})
        return (states - torch.cat(targets, 1)).square().mean() + shut[0]


class LoReFT(Peer):
    def changes(self, batch):
        ends, basis = self.options.ends, orthonormal(self.weights["basis"])
        at_ends = (batch.position < ends) | (batch.position >= batch.start - ends)
        edited = (at_ends & (batch.position < batch.start))[..., None] & batch.not_first
        shift, bias = self.weights["shift"], self.weights["bias"]
        return {
            layer: lambda h, n=n: h + edited * ((h @ shift[n].T + bias[n]) @ basis[n])
            for n, layer in enumerate(spread(self.model, None))
        }


class LoRA(Peer):
    def initial(self):
        options, drawn = self.options, super().initial()
        config = LoraConfig(
            r=options.rank, lora_alpha=options.alpha, target_modules=options.targets(self.model)
        )
        self.module = inject_adapter_in_model(config, shadow(self.module))
        return {name: self.module.get_parameter(name).copy_(weight) for name, weight in drawn.items()}


class SFT(Peer):
    def initial(self):
        self.module = deepcopy(self.module)
        return dict(self.module.named_parameters())


PEERS = {"ssv": SSV, "reft_r1": ReftR1, "reps": RePS, "psr": PSR, "loreft": LoReFT, "lora": LoRA, "sft": SFT}
