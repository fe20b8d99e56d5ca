"""Turns the work that a run has left into tokens, for each model, judge and writer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from harness.config.models import ModelSpec
from harness.judges import Judge, Writer, load_writer
from harness.judges.chat_model import ChatWriter, DigitScorer
from harness.judges.endpoint import Endpoint, EndpointScorer, EndpointWriter
from harness.judges.local import LocalScorer
from harness.methods.base import Method
from harness.methods.llm_prompt import LlmPrompt
from harness.methods.sae import Sae
from harness.methods.training.objective import Objective
from harness.records import CRITERIA, Answer, Concept
from harness.runner.check import Remaining, RowWork, fits_on_examples
from harness.runner.evaluate import asks_of
from harness.runner.plan import Plan
from harness.runner.rows import Recipe
from harness.runner.samples import eval_assignment
from harness.runner.tune import assignment_of
from harness.tasks.requests import GenerateRequest, LikelihoodRequest
from harness.tuning.base import Attempt

CHARACTERS = 4  # in a token of English
CHAT_TOKENS = 8  # that a chat format adds to a prompt, less those that all prompts share
REPLY_TOKENS = 60  # of a judge's reply: the built-in rubrics ask for a sentence or two, and a verdict
STATEMENT_TOKENS = 12  # that the local judge reads beside an answer
IDLE_ROWS = 16  # a batch's step costs at least so many rows, since it reads all the weights
TRAINING_PASSES = 3  # forward, backward, and the checks on held-out examples


@dataclass
class ModelDemand:
    """Tokens through a model in this process. `TokenCost` says what each kind costs."""

    read: float = 0
    predicted: float = 0
    generated: float = 0


@dataclass
class ServerDemand:
    endpoint: Endpoint
    calls: float = 0
    tokens_in: float = 0
    tokens_out: float = 0
    most_tokens_out: float = 0


@dataclass(frozen=True)
class _CaseSize:
    """The tokens of a task's average case."""

    prompt: float
    generated: float  # at most
    continued: float  # of the texts whose likelihood is asked
    has_surprise: bool
    audited: float  # the share of the cases that an audit's judge would rate


@dataclass
class Demand:
    models: list[tuple[str, ModelSpec, ModelDemand]] = field(default_factory=list)  # each with its step
    servers: dict[str, ServerDemand] = field(default_factory=dict)  # by role, such as "judge gpt-oss"
    local_judge_tokens: float = 0
    left_out: list[str] = field(default_factory=list)  # work of unknown size

    def on(self, step: str, spec: ModelSpec) -> ModelDemand:
        for known_step, known_spec, tokens in self.models:
            if (known_step, known_spec) == (step, spec):
                return tokens
        self.models.append((step, spec, ModelDemand()))
        return self.models[-1][2]

    def add_calls(
        self, role: str, endpoint: Endpoint, calls: float, prompt: float, reply: float, longest: float
    ) -> None:
        server = self.servers.setdefault(role, ServerDemand(endpoint))
        server.calls += calls
        server.tokens_in += calls * (prompt + CHAT_TOKENS)
        server.tokens_out += calls * reply
        server.most_tokens_out += calls * longest


def demand_of(plan: Plan, work: Sequence[RowWork], unwritten: Sequence[str]) -> Demand:
    """`unwritten` holds the prompts that the config's writer has yet to answer."""
    demand = Demand(left_out=_of_unknown_size(plan))
    if unwritten:
        _add_writing(demand, load_writer(plan.source.at("writer")), unwritten, plan.config.pairs.max_tokens)
    for subject in plan.subjects:
        rows = [one for one in work if one.model == subject.spec.title]
        _add_fits(demand, plan, subject.spec, rows)
        _add_answers(demand, plan, subject.spec, [part for one in rows for part in one.remaining])
    return demand


def _tokens(text: str) -> float:
    return len(text) / CHARACTERS


def _of_unknown_size(plan: Plan) -> list[str]:
    names = []
    for name, task in plan.tasks.items():
        if task.is_slow_to_load or task.action == "detect":
            names.append(f"the task {name}")
        names += [f"the scorer {scorer.name}" for scorer in task.scorers()]
    return [*names, *(f"the analysis {name}" for name in plan.config.analyses)]


def _add_answers(demand: Demand, plan: Plan, spec: ModelSpec, remaining: Sequence[Remaining]) -> None:
    alike: dict[Any, list[Remaining]] = defaultdict(list)  # rows share their cases, which are slow to list
    for one in remaining:
        tasks = None if one.tuning else tuple(plan.tasks_of(one.recipe))
        alike[one.task, tasks, one.recipe.concept.name, one.recipe.generation].append(one)
    longest: dict[str, float] = defaultdict(float)
    for group in alike.values():
        first = group[0]
        size, concept, judge = _case_size(plan, first), first.recipe.concept, plan.judges[first.task]
        answers = sum(one.answers for one in group)
        if answers:
            made = answers if first.tuning else _not_shared(plan, group)
            reread = answers if size.has_surprise else 0
            step = "tuning" if first.tuning else "evaluating"
            tokens = demand.on(step, spec)
            tokens.read += (made + reread) * (size.prompt + CHAT_TOKENS)
            tokens.predicted += made * size.continued + reread * size.generated
            tokens.generated += made * size.generated
            longest[step] = max(longest[step], size.generated)
        if judge and (ratings := sum(one.ratings for one in group)):
            _add_ratings(demand, "judge", judge, concept, size, ratings)
        audited = sum(one.unaudited for one in group) + size.audited * answers * len(CRITERIA)
        if plan.auditor and judge is plan.judge and audited:
            _add_ratings(demand, "audit's judge", plan.auditor, concept, size, audited)
    for step, steps in longest.items():
        demand.on(step, spec).predicted += IDLE_ROWS * steps


def _not_shared(plan: Plan, group: Sequence[Remaining]) -> int:
    """How many of these eval answers no earlier task asks for. `sameness` reads those of `everyday`."""
    task, recipe = group[0].task, group[0].recipe
    tasks, own = plan.tasks_of(recipe), _requests(plan, task, recipe)
    for earlier in tasks[: tasks.index(task)]:
        if not plan.tasks[earlier].is_slow_to_load:
            own -= _requests(plan, earlier, recipe)
    return sum(min(one.answers, len(own) * len(plan.config.all_seeds)) for one in group)


def _requests(plan: Plan, task: str, recipe: Recipe) -> set[str]:
    """A row's eval requests, each as all that its reply depends on."""
    assignment = eval_assignment(plan, task, recipe)
    return {
        repr(one.request.inputs(one.sampling))
        for case in assignment.cases
        for one in asks_of(assignment, case)
        if isinstance(one.request, GenerateRequest | LikelihoodRequest)
    }


def _case_size(plan: Plan, one: Remaining) -> _CaseSize:
    if one.tuning:
        assignment = assignment_of(plan, one.recipe, one.tuning, Attempt({}))
    else:
        assignment = eval_assignment(plan, one.task, one.recipe)
    requests = [request for case in assignment.cases for request in case.requests]
    answered = [request for request in requests if isinstance(request, GenerateRequest)]
    continued = [request for request in requests if isinstance(request, LikelihoodRequest)]
    prompts = {request.item.as_text() for request in answered}
    prompts |= {request.instruction or "" for request in continued}
    instructions = len({case.instruction for case in assignment.cases})
    audit = None if one.tuning else plan.config.audit
    return _CaseSize(
        prompt=sum(map(_tokens, prompts)) / instructions,
        generated=len(answered) * assignment.sampling.decoding.max_new_tokens / len(assignment.cases),
        continued=sum(_tokens(request.text) for request in continued) / len(assignment.cases),
        has_surprise=bool(answered) and "surprise" in assignment.metrics,
        audited=audit.drawn(instructions) / instructions if audit else 0,
    )


def _add_ratings(
    demand: Demand, role: str, judge: Judge, concept: Concept, size: _CaseSize, ratings: float
) -> None:
    instruction, text = ("x" * round(tokens * CHARACTERS) for tokens in (size.prompt, size.generated))
    stand_in = Answer(concept, instruction, text)
    calls = ratings / len(judge.scorers)
    for scorer in judge.scorers:
        if isinstance(scorer, EndpointScorer):
            endpoint = scorer.endpoint
            prompt = _tokens(endpoint.rubrics.find(scorer.name, concept).prompt(stand_in))
            reply = min(REPLY_TOKENS, endpoint.max_tokens)
            demand.add_calls(f"{role} {judge.name}", endpoint, calls, prompt, reply, endpoint.max_tokens)
        elif isinstance(scorer, DigitScorer):
            prompt = _tokens(scorer.judge.rubrics.find(scorer.name, concept).prompt(stand_in))
            demand.on("judging", scorer.judge.model).read += calls * prompt
        elif isinstance(scorer, LocalScorer):  # one reading of an answer gives all its ratings
            demand.local_judge_tokens += calls * (size.generated + STATEMENT_TOKENS) / len(judge.scorers)
        else:
            demand.left_out.append(f"the {role} {judge.name}")


def _add_writing(demand: Demand, writer: Writer, prompts: Sequence[str], max_tokens: int) -> None:
    calls, prompt = len(prompts), fmean(map(_tokens, prompts))
    if isinstance(writer, EndpointWriter):
        endpoint = writer.endpoint
        longest = 2 * max_tokens + endpoint.max_tokens  # a model that only thinks is asked again
        demand.add_calls(f"writer {endpoint.model}", endpoint, calls, prompt, max_tokens, longest)
    elif isinstance(writer, ChatWriter):
        tokens = demand.on("writing", writer.settings.model)
        tokens.read += calls * prompt
        tokens.generated += calls * max_tokens
    else:
        demand.left_out.append("the writer")


def _add_fits(demand: Demand, plan: Plan, spec: ModelSpec, rows: Sequence[RowWork]) -> None:
    """Rows share a fit where its options agree, and all fits share one reading of a concept's examples."""
    fits: dict[str, tuple[Method, Concept, int]] = {}
    for recipe, count in (fit for row in rows for fit in row.fits):
        for part in recipe.methods:
            options = part.model_dump(exclude=set(part.steering_options))
            fits.setdefault(repr((type(part), options, recipe.concept.name)), (part, recipe.concept, count))
    read: dict[str | None, float] = {}  # by concept
    for part, concept, count in fits.values():
        if isinstance(part, LlmPrompt):
            _add_writing(demand, part.author, [part.text(concept)] * count, part.max_tokens)
        if isinstance(part, Sae) and not part.sae.path:
            read[None] = part.sae.train.tokens
        if fits_on_examples(part):
            examples, length = _examples_size(plan, concept)
            read[concept.name] = examples * length
            if isinstance(part, Objective):
                positive = min(examples / 2, part.max_examples or examples)
                lessons = part.epochs * positive if part.epochs else part.steps * part.batch_size
                demand.on("fitting", spec).predicted += count * lessons * length * TRAINING_PASSES
    if read:
        demand.on("fitting", spec).read += sum(read.values())


def _examples_size(plan: Plan, concept: Concept) -> tuple[int, float]:
    """How many examples it will have, and the tokens of each."""
    if plan.writes_examples(concept):
        return 2 * plan.config.pairs.examples, plan.config.pairs.max_tokens + CHAT_TOKENS
    characters = sum(len(one.text) + len(one.instruction or "") for one in concept.examples)
    return len(concept.examples), characters / CHARACTERS / len(concept.examples) + CHAT_TOKENS
