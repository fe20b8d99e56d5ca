"""lm-eval's documents as cases. Without steering, the tokens are those of lm-eval's `hf` model."""

from __future__ import annotations

import io
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from lm_eval.defaults import DEFAULT_MAX_GEN_TOKS, DEFAULT_OTHER_SEED
from lm_eval.models.utils import (
    handle_stop_sequences,
    normalize_gen_kwargs,
    postprocess_generated_text,
    resolve_max_length,
)
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from harness.config.decoding import Decoding
from harness.config.source import Source
from harness.engine.request import Continuation, Request
from harness.errors import SteerboardError
from harness.records import Concept, Item
from harness.steering import Steering
from harness.store import key_of
from harness.tasks.base import Case
from harness.tasks.requests import Sampling

if TYPE_CHECKING:
    from harness.model.chat import Chat
    from harness.model.model import Model

SHOWN = 2000  # characters of a document
# A conversation stays JSON between two private characters until a row's words can be put into it.
_MARK = "\U0010fffc"
_CONVERSATION = re.compile(f"{_MARK}(.*?){_MARK}")


class Document(NamedTuple):
    task: Any
    instances: list[Any]


def cases_of(task: Any, start: int, stop: int | None, system: str | None, is_chat: bool) -> list[Case]:
    """A case for each of the task's documents from `start` to before `stop`."""
    task.set_fewshot_seed(DEFAULT_OTHER_SEED)
    with redirect_stderr(io.StringIO()):  # it draws a bar for each task
        task.build_all_requests(
            limit=stop,
            system_instruction=system,
            apply_chat_template=is_chat,
            fewshot_as_multiturn=True,
            chat_template=conversation if is_chat else None,
        )
    documents = defaultdict(list)
    for instance in task.instances:
        documents[instance.doc_id].append(instance)
    cases = []
    for instances in list(documents.values())[start:]:
        requests = [request_of(one, repeat) for one in instances for repeat in range(one.repeats)]
        cases.append(Case(_title(task, instances[0]), requests, Document(task, instances)))
    return cases


def conversation(messages: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
    return _MARK + json.dumps([messages, add_generation_prompt]) + _MARK


def request_of(instance: Any, repeat: int) -> InstanceRequest:
    # The document names the random stream, since a steering's words change the context.
    name = key_of(instance.task_name, instance.doc_id, instance.idx)
    return InstanceRequest(instance.request_type, instance.args[:2], name, repeat)


def _title(task: Any, instance: Any) -> str:
    """The same for every row, and for no other document, so that rows pair up."""
    text = task.doc_to_text(instance.doc)
    if not (isinstance(text, str) and text):
        text = str(task.doc_to_target(instance.doc))
    return f"{task.task_name} {instance.doc_id}: {text[:SHOWN]}"


@dataclass(frozen=True)
class InstanceRequest:
    """One of lm-eval's own requests. The reply is what lm-eval expects of a model."""

    request_type: str
    arguments: tuple[Any, ...]
    name: str
    repeat: int

    kind: ClassVar = "lm-eval request"

    def inputs(self, sampling: Sampling) -> list[Any]:
        if self.request_type != "generate_until":
            return [self.request_type, self.arguments]
        changes = sampling.decoding.model_dump(exclude_unset=True)
        is_sampled = changes.get("temperature") or normalize_gen_kwargs(self.arguments[1])["do_sample"]
        return [self.request_type, self.arguments, changes, self._stream(sampling) if is_sampled else None]

    def encode(self, model: Model, words: Steering, sampling: Sampling) -> Sequence[Request | Continuation]:
        prompter = Prompter(model, words)
        if self.request_type == "generate_until":
            context, options = self.arguments
            return [prompter.generate_until(context, options, sampling.decoding, self._stream(sampling))]
        return getattr(prompter, self.request_type)(*self.arguments)

    def record(self, model: Model, jobs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        if self.request_type == "generate_until":
            return [jobs[0].until.text(model.chat, jobs[0].prompt, results[0].tokens)]
        return [sum(sum(done.log_probabilities) for done in results), all(done.greedy for done in results)]

    def reply(self, record: list[Any], concept: Concept) -> Any:
        return tuple(record) if self.request_type == "loglikelihood" else record[0]

    def _stream(self, sampling: Sampling) -> int:
        return replace(sampling, sample=sampling.sample + self.repeat).stream(Item(self.name))


@dataclass(frozen=True)
class Until:
    """Ends an answer at any of the stop strings."""

    tokenizer: Any
    stops: tuple[str, ...]

    def __call__(self, tokens: Sequence[int]) -> bool:
        reach = max((len(stop.encode()) for stop in self.stops), default=0)  # a token is at least a byte
        tail = self.tokenizer.decode(list(tokens[-reach - 1 :]))
        return any(stop in tail for stop in self.stops)

    def text(self, chat: Chat, prompt: Sequence[int], tokens: Sequence[int]) -> str:
        """The answer without its thinking. One that never left its thinking is a bare opening tag."""
        text, thinking = chat.read(prompt, tokens)
        if thinking is None:
            text = self.tokenizer.decode(
                list(tokens), skip_special_tokens=True
            )  # with its spaces, as in `hf`
        elif not text:
            return "<think>"
        return postprocess_generated_text(text, list(self.stops), None)


class Prompter:
    """Adds a steering's words. Outside a chat template, they go before the context."""

    def __init__(self, model: Model, steering: Steering) -> None:
        self.model, self.tokenizer, self.steering = model, model.tokenizer, steering
        # A chat template may trim them, and they have to be found in its text.
        system, prefix, suffix = map(str.strip, (steering.system, steering.prefix, steering.suffix))
        self.words = list(filter(None, [system, prefix, suffix]))
        self.lead = Steering(system=system, prefix=prefix, suffix=suffix).lead
        self.max_length: int = resolve_max_length(model.module.config, self.tokenizer)

    def rendered(self, context: str, final: bool) -> str:
        """The context with its conversation, if it holds one, in the model's chat format."""
        return _CONVERSATION.sub(lambda found: self.chat(json.loads(found[1]), final), context)

    def chat(self, conversation: Sequence[Any], final: bool) -> str:
        """With `final`, any thinking is closed, so that what follows is the answer."""
        messages, add_generation_prompt = conversation
        turns = [(message["role"], message["content"]) for message in messages]
        system = turns.pop(0)[1] if turns[0][0] == "system" else ""
        begun = "" if add_generation_prompt else turns.pop()[1]
        instruction = self.steering.around(turns.pop()[1])
        system = " ".join(filter(None, [system, self.steering.system]))
        return self.model.chat.text(system, instruction, turns, final or bool(begun)) + begun

    def loglikelihood(self, context: str, continuation: str) -> list[Continuation]:
        context = self._with_words(self.rendered(context, final=True))
        if context:
            prompt = self._encode(context.rstrip())  # a trailing space belongs to the next word
            tokens = self._encode(context + continuation)[len(prompt) :]
        else:
            prompt, tokens = (), tuple(self.tokenizer.encode(continuation, add_special_tokens=False))
            if tokens[:1] == self.model.chat.start:
                tokens = tokens[1:]
        return [Continuation(self._fitted(context, prompt, len(tokens) - 1), tokens)]

    def loglikelihood_rolling(self, text: str) -> list[Continuation]:
        tokens, lead, first = self._encode(text), self.model.chat.start, []
        if self.lead and tokens[:1] == lead:  # lm-eval scores a tokenizer's own first token as text
            first, tokens = [Continuation(lead, lead)], tokens[1:]
            lead += lead
        lead += self.model.chat.encode(self.lead)
        windows = get_rolling_token_windows(list(tokens), lead[-1], self.max_length - len(lead) + 1, 1)
        pairs = map(make_disjoint_window, windows)
        return first + [Continuation((*lead[:-1], *context), tuple(scored)) for context, scored in pairs]

    def generate_until(self, context: str, options: dict[str, Any], changes: Decoding, seed: int) -> Request:
        options = dict(normalize_gen_kwargs(options, DEFAULT_MAX_GEN_TOKS))
        stops = handle_stop_sequences(options.pop("until"), self.tokenizer.eos_token)
        if options.pop("num_beams", 1) != 1:
            raise SteerboardError("this task asks for beam search. Set num_beams to 1 in its gen_kwargs.")
        temperature = options.get("temperature", 1.0) if options.pop("do_sample") else 0.0
        options |= {"max_new_tokens": options.pop("max_gen_toks"), "temperature": temperature}
        decoding = Source(options, keys=("gen_kwargs",)).parse(Decoding).updated(changes)
        context = self._with_words(self.rendered(context, final=False))
        prompt = self._fitted(context, self._encode(context), decoding.max_new_tokens)
        return Request(prompt, decoding, seed=seed, until=Until(self.tokenizer, tuple(filter(None, stops))))

    def _with_words(self, context: str) -> str:
        return context if all(part in context for part in self.words) else self.lead + context

    def _encode(self, text: str) -> tuple[int, ...]:
        has_start = text.startswith(self.tokenizer.decode(self.model.chat.start))
        return tuple(self.tokenizer.encode(text, add_special_tokens=not has_start))

    def _fitted(self, context: str, prompt: tuple[int, ...], room: int) -> tuple[int, ...]:
        """As in lm-eval, a prompt that is too long loses its start. The steering's words there stay."""
        if (size := self.max_length - room) < 1:
            raise SteerboardError(f"an answer of {room:,} tokens leaves no room in {self.max_length:,}")
        if len(prompt) <= size:
            return prompt or self.model.chat.start
        ends = [len(self._encode(context[: context.index(part) + len(part)])) for part in self.words]
        kept = max((end for end in ends if end < size), default=0)
        return prompt[:kept] + prompt[kept - size :]
