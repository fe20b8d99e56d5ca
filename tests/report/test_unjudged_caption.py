from harness.report.captions import caption, notes
from harness.stats.leaderboard import Leaderboard
from harness.stats.run import Run


def words(task_judges):
    run = Run(judge="local", samples=[], task_judges=task_judges)
    return " ".join([caption(run), *notes(Leaderboard(run))])


def test_a_judge_that_rated_no_task_is_not_named():
    assert "local" not in words({"choices": "none"})
    assert "Judge: local" in words({"choices": "none", "everyday": "local"})
    assert "Judge: local" in words({})
