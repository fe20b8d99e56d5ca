"""Runs a tuner against a function instead of a model."""

from harness.config.source import Source
from harness.runner.rows import strategy
from harness.stats.run import Trial
from harness.tuning.base import tuner


def read(**options):
    """Choices as a config has them: read(strength={"search": [1, 2]})."""
    return {
        path: tuner.find(name).read(Source(value))
        for path, written in options.items()
        for name, value in written.items()
    }


def drive(choices, problem, answer):
    """`answer(values, item)` gives one answer's scores. Returns the pick, and the batches of attempts."""
    tuning, batches, trials = strategy(choices).tune(choices, problem), [], None
    while True:
        try:
            batches.append(tuning.send(trials))
        except StopIteration as stop:
            return stop.value, batches
        trials = []
        for attempt in batches[-1]:
            answers = [answer(attempt.values, item) for item in attempt.items]
            scores = {name: [each[name] for each in answers] for name in answers[0]}
            trials.append(Trial("m", "row", "c", attempt.values, [], scores, attempt.partial))
