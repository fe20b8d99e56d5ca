"""Each trained method beside a plain peft or hook loop, on 1 and on 10 concepts.

Both sides are timed in processor seconds, or on a GPU by the clock. See docs/trained-methods.md.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.training_peers import DEVICE, PEERS, clock
from harness.config.source import Source
from harness.data.concepts import load_concepts
from harness.methods.base import method
from harness.methods.training import loop
from harness.model.chat import Chat
from harness.model.model import Model

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Each name is two tokens long, so that every concept is about the same work.
NAMES = [
    *("the ocean", "ancient Rome", "jazz music", "solar power", "black holes"),
    *("French cooking", "wild horses", "space travel", "board games", "the moon"),
]


def load(name, blocks):
    cut = {"num_hidden_layers": blocks} if blocks else {}
    module = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_kernels=False, **cut)
    model = Model(module.to(DEVICE).requires_grad_(False), Chat(AutoTokenizer.from_pretrained(name)))
    assert model.norms  # neither side pays for these, or for the first pass
    return model


def ours(model, options, concepts):
    """Seconds for each concept, and the first concept's weights."""
    model.forget(keep=set())
    start = clock()
    fits = options.fit_many(model, [(options, concept) for concept in concepts])
    first = next(fits)
    for _ in fits:
        pass
    return (clock() - start) / len(concepts), first


def theirs(model, options, concepts, peer_class):
    """Seconds for each concept, how many of them went to the held-out checks, and the first's weights."""
    start, checking = clock(), 0.0
    for concept in reversed(concepts):
        peer = peer_class(model, options, concept)
        weights = peer.train()
        checking += peer.checking_seconds
        del peer  # for `sft`, it holds a copy of the model
    return (clock() - start) / len(concepts), checking / len(concepts), weights


def difference(weights, expected):
    """The distance between two fits, as a share of the second's length."""
    distance = sum((weights[name] - weight).square().sum() for name, weight in expected.items())
    return (distance / sum(weight.square().sum() for weight in expected.values())).sqrt().item()


def compare(model, name, arguments):
    given = {"answers": "examples", "loss": "states"} if name == "psr" else {}
    steps = round(arguments.step_share * method.find(name)().steps)
    options = method.find(name)(steps=steps, max_examples=arguments.max_examples, **given)
    concepts = load_concepts(Source(NAMES))
    if DEVICE == "cuda":  # the first use of a kernel loads it, which neither side should pay for
        brief = options.model_copy(update={"steps": 1})
        theirs(model, brief, concepts[:1], PEERS[name])
        ours(model, brief, concepts[:1])
    peer, checking, expected = theirs(model, options, concepts[: arguments.peer_concepts], PEERS[name])
    for count in arguments.concepts:
        seconds, weights = ours(model, options, concepts[:count])
        ratio = f"{peer / seconds:.2f}x, or {(peer - checking) / seconds:.2f}x if the peer makes no checks"
        times = f"{seconds:.2f} s a concept, peer {peer:.2f} s"
        agreement = f"{steps} steps, weights differ by {difference(weights, expected):.0e}"
        print(f"{name:<8} on {count:>2}: {ratio} | {times} | {agreement}", flush=True)
        del weights


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.training", description=__doc__)
    parser.add_argument("methods", nargs="*", help=f"by default all: {', '.join(PEERS)}")
    parser.add_argument("--concepts", type=int, nargs="+", default=[1, 10], choices=range(1, 11))
    parser.add_argument("--peer-concepts", type=int, default=10, help="the peer takes one after another")
    parser.add_argument("--step-share", type=float, default=1, help="of each method's default steps")
    parser.add_argument("--max-examples", type=int, help="of each label")
    parser.add_argument("--model", default=MODEL, help="on the hub, or a folder")
    parser.add_argument("--blocks", type=int, help="cuts the model to so many")
    arguments = parser.parse_args()
    if unknown := set(arguments.methods) - PEERS.keys():
        parser.error(f"no method {', '.join(sorted(unknown))}; choose from {', '.join(PEERS)}")
    loop.MIN_FALL = -torch.inf  # a fit too short to learn anything is timed like any other
    model = load(arguments.model, arguments.blocks)
    for name in arguments.methods or PEERS:
        compare(model, name, arguments)


if __name__ == "__main__":
    main()
