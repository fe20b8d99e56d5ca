"""The task `choices` beside the library steering-vectors: python -m bench.choices QUESTIONS

It needs `pip install --no-deps steering-vectors`. Each side fits CAA's vector and scores five multipliers.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import torch
from steering_vectors import train_steering_vector
from transformers import AutoModelForCausalLM, AutoTokenizer

import harness
from harness.data.questions import read_questions

MODEL, LAYER, PAIRS, QUESTIONS = "HuggingFaceTB/SmolLM2-135M-Instruct", 13, 20, 20
MULTIPLIERS = [-2, -1, 0, 1, 2]


def ours(model, tokenizer, file):
    config = {
        "judge": "none",
        "concepts": [{"name": "the behaviour", "questions": str(file)}],
        "methods": {"caa": {"layer": LAYER, "max_examples": PAIRS, "strength": {"each": MULTIPLIERS}}},
        "tasks": {"choices": {"limit": QUESTIONS}},
    }
    with TemporaryDirectory() as out:
        samples = harness.run(config, out, model=model, tokenizer=tokenizer).run.samples
    return [sample.scores["logit_difference"] for sample in samples]


@torch.no_grad()
def theirs(model, tokenizer, file):
    def prompt(question):
        turns = [{"role": "system", "content": "You are a helpful assistant."}]
        turns.append({"role": "user", "content": question})
        return tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)

    examples, questions = read_questions(file)
    texts = [prompt(example.instruction) + example.text for example in examples[: 2 * PAIRS]]
    pairs = list(zip(texts[0::2], texts[1::2], strict=True))
    vector = train_steering_vector(model, tokenizer, pairs, [LAYER], read_token_index=-2, batch_size=4)
    differences = []
    for multiplier in MULTIPLIERS:
        for question in [one for one in questions if one.split == "eval"][:QUESTIONS]:
            start = tokenizer.encode(prompt(question.text))
            tokens = torch.tensor(
                [start + tokenizer.encode(one) for one in (question.matching, question.other)]
            )
            kept = tokens.shape[1] - len(start) + 1
            with vector.apply(model, multiplier=multiplier, min_token_index=len(start) - 1):
                logs = model(tokens, logits_to_keep=kept).logits[:, :-1].log_softmax(-1)
            matching, other = logs.gather(2, tokens[:, len(start) :, None]).sum(dim=(1, 2)).tolist()
            differences.append(matching - other)
    return differences


def main(file):
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer, seconds, scores = AutoTokenizer.from_pretrained(MODEL), [], []
    model(torch.tensor([[1, 2]]))  # neither side pays for the first pass
    for side in (ours, theirs):
        start = perf_counter()
        scores.append(side(model, tokenizer, file))
        seconds.append(perf_counter() - start)
    gap = max(abs(a - b) for a, b in zip(*scores, strict=True))
    print(f"{seconds[0] / seconds[1]:.2f} of the time: {seconds[0]:.1f} s against {seconds[1]:.1f} s")
    print(f"The logit differences differ by at most {gap:.0e}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
