"""The config's `writer` gives examples to each concept that has only a name. A reply is stored once."""

from dataclasses import replace

from harness.config.templates import render
from harness.data.items import same_text
from harness.errors import NOT_YET, SteerboardError
from harness.judges import Writer, load_writer
from harness.progress import track
from harness.records import Concept, Example
from harness.runner import keys
from harness.runner.plan import Plan
from harness.store import Store


def with_written_examples(plan: Plan, store: Store) -> Plan:
    if not plan.config.writer:
        return plan
    writer = load_writer(plan.source.at("writer"))  # a local one frees its model when this returns
    subjects = []
    for subject in plan.subjects:
        concepts = track(subject.concepts, len(subject.concepts), "Writing examples")
        written = [
            _written(concept, plan, writer, store) if plan.writes_examples(concept) else concept
            for concept in concepts
        ]
        subjects.append(replace(subject, concepts=written))
    return replace(plan, subjects=subjects)


def pair_prompts(plan: Plan) -> dict[str, str]:
    """Every prompt that `with_written_examples` needs answered, with the key of its reply."""
    if not plan.config.writer:
        return {}
    training, held_out = plan.pair_instructions
    prompts = []
    for concept in filter(plan.writes_examples, plan.concepts):
        instructions = training if concept.held_out else training + held_out
        prompts += _prompts(plan, instructions, concept.name) + _prompts(plan, instructions, None)
    return _keys(plan, load_writer(plan.source.at("writer")), prompts)


def _prompts(plan: Plan, instructions: list[str], concept: str | None) -> list[str]:
    return [render(plan.config.pairs.template, concept=concept, instruction=text) for text in instructions]


def _keys(plan: Plan, writer: Writer, prompts: list[str]) -> dict[str, str]:
    max_tokens, seed = plan.config.pairs.max_tokens, plan.config.seed
    return {prompt: keys.written(writer.identity, prompt, max_tokens, seed) for prompt in prompts}


def _written(concept: Concept, plan: Plan, writer: Writer, store: Store) -> Concept:
    spec, (training, held_out) = plan.config.pairs, plan.pair_instructions

    def answers(instructions: list[str], name: str | None) -> list[str]:
        prompts = _prompts(plan, instructions, name)
        stored = _keys(plan, writer, prompts)
        if missing := [prompt for prompt, key in stored.items() if store.get(key) is None]:
            if not store.computes:
                raise SteerboardError(NOT_YET.reason)
            writer.write(
                missing,
                spec.max_tokens,
                seed=plan.config.seed,
                keep=lambda index, reply: store.put(stored[missing[index]], reply.strip()),
            )
        return [store.get(stored[prompt]) for prompt in prompts]

    def pairs(instructions: list[str]) -> tuple[Example, ...]:
        # The plain answers do not depend on the concept, so all concepts share them.
        triples = zip(
            instructions, answers(instructions, concept.name), answers(instructions, None), strict=True
        )
        examples = tuple(
            example
            for instruction, shown, plain in triples
            if _is_contrast(concept, shown, plain)
            for example in (Example(shown, 1, instruction), Example(plain, 0, instruction))
        )
        if instructions and not examples:
            raise SteerboardError(
                f"the writer gave no usable pair for '{concept.name}': its answers were empty, or the same "
                "with and without the concept, or the plain ones held a keyword"
            )
        return examples

    examples = pairs(training)
    return replace(concept, examples=examples, held_out=concept.held_out or pairs(held_out), templated=False)


def _is_contrast(concept: Concept, shown: str, plain: str) -> bool:
    leaks = any(keyword.casefold() in plain.casefold() for keyword in concept.keywords)
    return bool(shown and plain) and same_text(shown) != same_text(plain) and not leaks
