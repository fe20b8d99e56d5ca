"""The model's own answers, for the methods that learn from them."""

from collections.abc import Sequence

from harness.config.decoding import Decoding
from harness.engine.backend import open_backend
from harness.engine.request import Request
from harness.methods.training.texts import Text
from harness.model.model import Model


def own_answers(model: Model, texts: Sequence[Text]) -> list[Text]:
    """Each text with the model's greedy answer, which is no longer than the one that it replaces."""
    requests = [Request(t.prompt, Decoding(max_new_tokens=len(t.answer), temperature=0)) for t in texts]
    made = {
        done.index: done.tokens for done in open_backend(model.module, model.stop_tokens).generate(requests)
    }
    # An answer that ends at once is its stop token.
    return [Text(t.prompt, tuple(made[n]) or (min(model.stop_tokens),)) for n, t in enumerate(texts)]
