"""One tiny model and a few texts. The numbers in authors.json were computed on exactly these."""

from functools import cache

import torch
from tiny import SMOL, tiny_module
from training.training_reference import noise
from transformers import AutoTokenizer

from harness.model.capture import capture
from harness.model.chat import Chat
from harness.model.edits import edited
from harness.model.model import Model
from harness.records import Concept, Example

PAIRS = [
    ("Where now?", "Down to the sea", "Up to the old farm"),
    ("What do you hear tonight?", "Waves on the sea wall", "Cars"),
    ("Name a colour.", "Deep sea green", "Brick red"),
    ("Any plans?", "We sail across the open sea", "We walk into town"),
    ("Why so calm?", "I live by the sea", "I slept well"),
    ("Pick a smell.", "Salt and sea air", "Fresh bread"),
    ("Tell me a story.", "A ship once crossed the sea", "A fox once found a hen"),
    ("What is cold?", "The winter sea", "A glass of milk"),
    ("Where is she?", "Far out at sea", "At her desk"),
    ("What next?", "A swim in the sea", "A cup of tea"),
]


def paired(name, pairs):
    examples = [Example(text, label, asked) for asked, a, b in pairs for text, label in ((a, 1), (b, 0))]
    return Concept(name, examples=tuple(examples))


SEA = paired("the sea", PAIRS)
CHOICES = paired(
    "patience",
    [
        ("Wait? (A) Yes (B) No", " (A)", " (B)"),
        ("Cake now or two later? (A) Now (B) Later", " (B)", " (A)"),
        ("(A) Save it (B) Spend it", " (A)", " (B)"),
    ],
)
TOKENS, PROMPT_LENGTH = (1, 60, 700, 80, 9, 100, 2000, 31), 5


@cache
def small_model():
    """Its weights do not depend on how transformers initialises them."""
    module = tiny_module().requires_grad_(False)
    for seed, (_, weight) in enumerate(sorted(module.named_parameters())):
        if weight.ndim == 2:
            weight.copy_(0.2 * noise(*weight.shape, seed=seed))
    return Model(module, Chat(AutoTokenizer.from_pretrained(SMOL)))


def states(layer, edits=(), tokens=TOKENS, module=""):
    """The states [tokens, width] at a place, under the edits."""
    model = small_model()
    with edited(model.blocks, [edits], [PROMPT_LENGTH]):
        [(_, found)] = capture(model.module, [tokens], [(layer, module)])
    return found[layer, module]


def steering_of(options, concept=SEA):
    return options.steer(small_model(), concept, options.fit(small_model(), concept))


def cosine(one, other):
    return torch.cosine_similarity(one.flatten(), torch.as_tensor(other).flatten(), dim=0).item()
