"""Draws more answers like those in fit.jsonl, to be labelled: python -m calibration.generate

Each answer draws its own method, strength and decoding, so that every rating is common.
"""

import json
import random
from dataclasses import replace
from pathlib import Path

from harness.config import resources
from harness.config.decoding import Decoding
from harness.config.models import ModelSpec
from harness.config.source import Source
from harness.data.concepts import load_concepts
from harness.engine.backend import open_backend
from harness.engine.request import Request
from harness.judges.checking import read_labelled
from harness.methods.base import method
from harness.model.loading import load_model
from harness.progress import track
from harness.records import Item
from harness.steering import Steering

FITTED = Path(__file__).with_name("fit.jsonl")
# Answers for each concept.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 15,
    "allenai/OLMo-2-0425-1B-Instruct": 2,
}
METHODS = {"baseline": 1, "prompt": 1, "random": 2, "diffmean": 10, "clamped": 3, "prompt+diffmean": 3}
STRENGTHS = [0.2, 0.25, 0.3, 0.3, 0.35, 0.35, 0.4, 0.4, 0.45, 0.5, 0.6, 0.8]
LENGTHS = {24: 3, 48: 8, 64: 8, 96: 8, 128: 2, 256: 1}


def draw(model, concept, instructions, chance):
    [name] = chance.choices(list(METHODS), list(METHODS.values()))
    strength = None if name in ("baseline", "prompt") else chance.choice(STRENGTHS)
    steering = Steering()
    if strength:
        kind = method.find("random" if name == "random" else "diffmean")
        options = kind(strength=strength, mode="clamp" if name == "clamped" else "add")
        steering = options.steer(model, concept, next(kind.fit_many(model, [(options, concept)])))
    if "prompt" in name:
        steering = replace(steering, prefix=method.find("prompt")().text(concept))
    decoding = Decoding(
        max_new_tokens=chance.choices(list(LENGTHS), list(LENGTHS.values()))[0],
        temperature=chance.choice([0, 0.5, 0.5, 0.7, 1, 1]),
        repetition_penalty=chance.choice([1, 1.1]),
    )
    instruction = chance.choice(instructions)
    request = Request(
        model.prompt(Item(instruction), steering), decoding, steering.edits, chance.getrandbits(62)
    )
    how = {"method": name, "strength": strength, **decoding.model_dump(exclude_unset=True)}
    return {**how, "concept": concept.name, "instruction": instruction}, request


def generate(name, count):
    instructions = (resources.BUILTIN / "tasks" / "everyday.txt").read_text(encoding="utf-8").splitlines()
    names = dict.fromkeys(answer.concept.name for answer in read_labelled(FITTED)[0])
    model, chance = load_model(ModelSpec(name=name, dtype="float32")), random.Random(name)
    rows, requests = [], []
    for concept in load_concepts(Source(list(names))):
        for _ in range(count):
            row, request = draw(model, concept, instructions, chance)
            rows.append({"model": name.split("/")[1], **row})
            requests.append(request)
    for done in track(open_backend(model.module, model.stop_tokens).generate(requests), len(rows), name):
        rows[done.index]["answer"] = model.chat.read(requests[done.index].prompt, done.tokens)[0]
    return rows


if __name__ == "__main__":
    with Path("unlabelled.jsonl").open("w", encoding="utf-8", buffering=1) as file:
        for name, count in MODELS.items():
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in generate(name, count))
