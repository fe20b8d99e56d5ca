"""Every key of the store. A key holds all that its value depends on, and nothing else."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, fields
from functools import lru_cache
from glob import glob
from pathlib import Path
from typing import Any, cast

from pydantic_core import to_jsonable_python

from harness.config.models import ModelSpec
from harness.digests import PACKAGE, code_digest, code_of, file_digest
from harness.judges.scorer import Scorer
from harness.methods.base import Method
from harness.records import Answer, Concept, Example
from harness.steering import Add, Edit, Positions, Steering
from harness.store import Store, key_of
from harness.tasks.base import Task
from harness.tasks.requests import Sampling, TextRequest

LAST_RUN = "last run"  # the config and the tuned values of the folder's finished run
STARTED = "started"  # the config of the run that began last
SCORING_FIELDS = ("keywords", "rubric", "questions")  # of a concept; most methods never read them
EXAMPLE_FIELDS = ("examples", "held_out", "templated")


def pinned(sources: Sequence[str], spec: ModelSpec) -> str:
    """What a model's name stood for when the folder first used it."""
    return key_of("model", sources, spec.revision, spec.dtype)


def chat_traits(pinned: dict[str, Any], template: str | None, spec: ModelSpec) -> str:
    code = file_digest(*(PACKAGE / "model" / name for name in ("chat.py", "thinking.py")))
    return key_of("chat traits", pinned, template, spec.chat_template_args, code)


def model(
    pinned: dict[str, Any], template: str | None, spec: ModelSpec, system_prompt: str | None, **unusual: Any
) -> str:
    """All that a model's outputs depend on, besides their inputs. It is a part of most other keys."""
    stated = [{name: value} for name, value in unusual.items() if value]
    return key_of(pinned, template, spec.chat_template_args, system_prompt, *stated)


def of_model(model: str, what: Any) -> str:
    """A value that depends on the model and on `what` alone, such as its norms or a text's tokens."""
    return key_of(model, what)


def fit(
    model: str, part: Method, concept: Concept, seed: int, layer: Callable[[int | None], int], store: Store
) -> str:
    options = {name: value for name, value in part.keyed(layer).items() if name not in part.steering_options}
    code = code_of(type(part))
    unread = tuple(name for name in SCORING_FIELDS if not code.may_read(name))
    if concept.kind in part.ignores_examples_of:
        unread += EXAMPLE_FIELDS
    about = _concept(concept, unread)
    return key_of(code.digest, _by_content(options, store), about, model, layer(None), seed)


def steering(
    fits: Sequence[str], parts: Sequence[Method], layer: Callable[[int | None], int], store: Store
) -> str:
    return key_of("steering", fits, [_by_content(part.keyed(layer), store) for part in parts])


def effect(made: Steering, steering_key: str) -> str:
    """Equal for steerings that do the same, whatever their rows, so that these share their replies."""
    edits = [edit for edit in made.edits if type(edit.change) is not Add or any(edit.strength)]
    others = {field.name for field in fields(made)} - {"system", "prefix", "suffix", "edits", "settings"}
    if any(getattr(made, name) for name in others) or not all(map(_is_known, edits)):
        return steering_key
    described = [
        (edit.layer, edit.module, cast(Any, edit.change).digest, edit.strength, astuple(edit.positions))
        for edit in edits
    ]
    return key_of(made.system, made.prefix, described, *filter(None, [made.suffix]))


def reply(model: str, effect: str, request: TextRequest, sampling: Sampling) -> str:
    return key_of(request.kind, model, effect, *request.inputs(sampling))


def detection(fit: str, example: Example) -> str:
    return key_of("detection", fit, vars(example))


def route(model: str, effect: str) -> str:
    return key_of("route", model, effect)


def score(scorer: Scorer, answer: Answer) -> str:
    return key_of("score", scorer.name, scorer.key(answer))


def task_sources(task: Task, folder: Path) -> str:
    """Its sources are paths, so the paths that lead to them count here."""
    options = task.model_dump(mode="json", exclude=set(Task.model_fields))
    return key_of("task", code_digest(type(task)), task.identity(), options, str(folder.resolve()))


def task_content(task: Task, patterns: Sequence[str], folder: Path, store: Store) -> str:
    names = (name for each in patterns for name in glob(each, root_dir=folder, recursive=True))  # noqa: PTH207
    files = [file for name in sorted(names) if (file := folder / name).is_file()]
    return key_of(task_sources(task, folder), [(file.name, store.fingerprint(file)) for file in files])


def task_scores(content: str, model: str, effect: str, sampling: Sampling) -> str:
    return key_of(content, model, effect, sampling.decoding.model_dump(exclude_unset=True), sampling.seed)


def written(writer: dict[str, Any], prompt: str, max_tokens: int, seed: int) -> str:
    return key_of("written", writer, prompt, max_tokens, seed)


def tuner(what: Any) -> str:
    return key_of("tuner", what)


def analysis(entry: Any, *inputs: Any) -> str:
    return key_of("analysis", code_digest(type(entry)), *inputs)


def _is_known(edit: Edit) -> bool:
    """A subclass may inherit a digest, or fields, that say nothing of its own code."""
    is_built_in = type(edit.change).__module__ == Add.__module__ and hasattr(edit.change, "digest")
    return is_built_in and type(edit) is Edit and type(edit.positions) is Positions


@lru_cache(maxsize=64)
def _concept(concept: Concept, unread: tuple[str, ...]) -> str:
    return key_of(to_jsonable_python(concept, exclude=set(unread)))


def _by_content(value: Any, store: Store) -> Any:
    if isinstance(value, dict):
        return {key: _by_content(item, store) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_by_content(item, store) for item in value]
    return store.fingerprint(value) if isinstance(value, Path) else to_jsonable_python(value)
