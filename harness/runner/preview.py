"""What a folder already holds of a matrix. Nothing is computed, and the folder may be in use."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.config.models import layer_index
from harness.errors import NOT_YET, Failure, SteerboardError, attempt
from harness.records import CRITERIA, Score
from harness.runner import keys, speed
from harness.runner.check import CellProgress, RowWork, check_plan
from harness.runner.examples import pair_prompts, with_written_examples
from harness.runner.fit import Fitter
from harness.runner.plan import Plan, read_plan
from harness.runner.reopen import kept_source
from harness.runner.run import open_model, run_plan, tune_and_evaluate
from harness.runner.score import Scores
from harness.stats.run import Run
from harness.store import FILE, open_copy


def missing_work(plan: Plan, folder: Path) -> list[RowWork]:
    """Each row's work, less what the folder holds."""
    work = check_plan(plan)
    if not (folder / FILE).is_file():
        return work
    stored: dict[tuple[str, str, str], CellProgress] = defaultdict(CellProgress)

    def count(plan: Plan, index: int) -> None:
        plan = with_written_examples(plan, store)
        subject = plan.subjects[index]
        tuned, evaluated = tune_and_evaluate(plan, Fitter(open_model(plan, subject, work, store)), subject)
        for one in tuned:
            cell = stored[subject.spec.title, one.row, one.concept.name]
            cell.tuned_seeds += one.recipe != NOT_YET
            cell.tune_answers += one.answered if one.recipe == NOT_YET else 0
            cell.fitted_seeds |= {trial.seed or 0 for trial in one.trials}
        for result in (result for result in evaluated if result.finished):
            cell = stored[subject.spec.title, result.recipe.row, result.recipe.concept.name]
            cell.fitted_seeds.add(result.recipe.seed)
            if plan.tasks[result.task].size(result.recipe.concept):
                ratings = _ratings(one.scores for one in result.finished)
                cell.eval_answers[result.task] += len(result.finished)
                cell.eval_ratings[result.task] += sum(not rating.retry for rating in ratings)
                cell.unaudited[result.task] += sum(one.retry for one in _ratings(result.audited.values()))

    with open_copy(folder) as store:
        for index in range(len(plan.subjects)):
            attempt(count, plan, index)  # it fails for a model that the folder has not seen
    return check_plan(plan, stored)


def check_layers(plan: Plan, work: list[RowWork]) -> None:
    """Refuses a layer that a model lacks, where its config.json is at hand."""
    for subject in plan.subjects:
        depth = attempt(speed.depth, subject.spec)
        if isinstance(depth, Failure):
            continue
        layer_index(subject.spec.layer, depth)
        for one in work:
            if one.model == subject.spec.title:
                one.places(partial(layer_index, depth=depth))


def unwritten_prompts(plan: Plan, folder: Path) -> list[str]:
    """What the config's writer has yet to be asked."""
    prompts = pair_prompts(plan)
    if not (prompts and (folder / FILE).is_file()):
        return list(prompts)
    with open_copy(folder) as store:
        return [prompt for prompt, key in prompts.items() if store.get(key) is None]


def _ratings(answers: Iterable[Scores]) -> list[Score]:
    return [scores[name] for scores in answers for name in CRITERIA if name in scores]


def unfinished_run(folder: Path) -> Run:
    """The results so far of a run that was stopped, or that is still going."""
    with open_copy(folder) as store:
        started = store.get(keys.STARTED)
        if started is None:
            raise SteerboardError(f"no run has begun in {folder}")
        plan = read_plan(kept_source(started, folder))
        run = run_plan(plan, check_plan(plan), store, lambda findings: {})
    return replace(run, unfinished=True, failures=[one for one in run.failures if NOT_YET.reason not in one])
