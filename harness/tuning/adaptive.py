"""What `search` and `optimize` share. Beside sweeps, each runs once for every swept point."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator

from harness.stats.run import Trial
from harness.tuning.base import Attempt, Pick, Problem, Tuner, Values
from harness.tuning.sweep import Sweep, grid

# Like a tuner, but it also returns the merit that it expects of its pick.
Inner = Generator[list[Attempt], list[Trial], tuple[float, Pick]]


def _rising(ends: tuple[float, ...]) -> tuple[float, ...]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("a range is two numbers, the lower first, such as [0, 1]")
    return ends


Range = Annotated[tuple[float, ...], AfterValidator(_rising)]


def flat(merits: list[float], problem: Problem) -> tuple[str, ...]:
    """A note, if the answers gave tuning nothing to go by."""
    if len(set(merits)) != 1 or len(merits) == 1:
        return ()
    return (f"every tuning answer had {problem.objective} {problem.sign * merits[0]:z.2f}",)


def apart(choices: Mapping[str, Any]) -> tuple[dict[str, Any], list[Values]]:
    """The choices that are not sweeps, and the grid of those that are."""
    swept = {path: choice for path, choice in choices.items() if type(choice) is Sweep}
    return {path: choice for path, choice in choices.items() if path not in swept}, grid(swept)


def at_each(points: list[Values], start: Callable[[], Inner]) -> Tuner:
    """Runs the inner tuners side by side, and keeps the first pick with the highest merit."""
    inner = [start() for _ in points]
    results: dict[int, Any] = dict.fromkeys(range(len(points)))
    picks: dict[int, tuple[float, Pick]] = {}
    while True:
        asked: dict[int, list[Attempt]] = {}
        for index, trials in results.items():
            try:
                asked[index] = inner[index].send(trials)
            except StopIteration as stop:
                picks[index] = stop.value
        if not asked:
            break
        made = iter((yield [replace(a, values=points[i] | a.values) for i in asked for a in asked[i]]))
        results = {index: [next(made) for _ in attempts] for index, attempts in asked.items()}
    winner = max(sorted(picks), key=lambda index: picks[index][0])
    pick = picks[winner][1]
    return replace(pick, values=points[winner] | pick.values)
