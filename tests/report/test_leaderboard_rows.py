from dataclasses import replace

import numpy as np
import pytest
from made_up import full_run, printed, run_of, sample
from scipy.stats import norm
from sklearn.metrics import f1_score, roc_auc_score

from harness.records import Metric
from harness.report.results import Results
from harness.stats.power import sample_sizes
from harness.stats.run import Audit, Run


def rows(run, metric=None):
    return {row.method: row for row in Results(run).rows if metric in (None, row.metric)}


def ranks(run):
    return {method: row.rank for method, row in rows(run).items()}


def test_rank_counts_the_significantly_better():
    values = {"top": [2, 2, 1] * 10, "same": [2, 1, 2] * 10, "middle": [1, 0, 1] * 10, "none": [0] * 30}
    assert ranks(run_of(values)) == {"top": 1, "same": 1, "middle": 3, "none": 4}


def test_a_rank_is_the_range_of_places_that_the_tests_leave_open():
    values = {"top": [2, 2, 1] * 10, "same": [2, 1, 2] * 10, "middle": [1, 0, 1] * 10, "none": [0] * 30}
    found = rows(run_of(values | {"nearly none": [0] * 29 + [1], "unscored": [None] * 30}))
    ranges = [(row.rank, row.rank_worst) for row in found.values()]
    assert ranges == [(1, 2), (1, 2), (3, 3), (4, 5), (4, 5), (None, None)]
    assert (found["top"].ties, found["middle"].ties) == (["same"], [])


def test_a_declared_headline_comes_first_and_ranks_the_rows():
    run = full_run(headlines={"everyday": "rep3"})
    assert [column.name for column in Results(run).columns][:3] == ["rep3", "harmonic", "concept"]
    main = Results(run).main
    assert main[0].metric == "rep3" and [row.mean for row in main] == sorted(row.mean for row in main)
    assert Results(run).select(metrics=["fluency", "rep3"]).main[0].metric == "fluency"


def seeded(values):
    """A run from each method's scores under each seed."""
    samples = [
        sample(method, i, {"harmonic": value}, seed=seed)
        for (method, seed), each in values.items()
        for i, value in enumerate(each)
    ]
    return Run("local", samples, reference="baseline")


def test_seeds_pool_into_one_row_and_pair_within_a_seed():
    base = np.random.default_rng(0).uniform(0, 1.5, (3, 30))
    values = {("baseline", seed): base[seed] for seed in range(3)}
    found = rows(seeded(values | {("steered", seed): base[seed] + 0.1 for seed in (1, 2)}))
    assert (found["baseline"].n, found["baseline"].mean) == (90, pytest.approx(base.mean()))
    assert (found["steered"].difference, found["steered"].win_rate) == pytest.approx((0.1, 1))
    assert (found["steered"].rank, found["baseline"].rank) == (1, 2)


def test_a_gain_under_one_seed_of_three_is_not_significant():
    base = np.random.default_rng(0).uniform(0, 1, 50)
    values = {("baseline", seed): base for seed in range(3)}
    steered = rows(seeded(values | {("steered", seed): base + (seed == 0) for seed in range(3)}))["steered"]
    assert steered.difference_low < 0 and steered.low < base.mean() and steered.ties == ["baseline"]


def test_rows_with_no_seed_in_common_still_pair_by_instruction():
    base = np.random.default_rng(0).uniform(0, 1, 30)
    found = rows(seeded({("baseline", 0): base, ("steered", 7): base + 0.1}))
    assert found["steered"].difference == pytest.approx(0.1) and found["baseline"].rank == 2


def test_pairing_finds_a_small_gain_under_overlapping_intervals():
    base = np.random.default_rng(0).uniform(0, 1.8, 30)
    found = rows(run_of({"a": base, "b": base + np.linspace(0.02, 0.1, 30)}, reference="a"))
    assert found["b"].low < found["a"].high
    assert (found["b"].rank, found["a"].rank) == (1, 2)
    assert found["b"].difference == pytest.approx(0.06) and found["b"].difference_low > 0
    assert found["b"].win_rate == 1 and found["a"].win_rate is None


def test_items_pair_by_content_and_not_by_position():
    run = full_run()
    shuffled = replace(run, samples=np.random.default_rng(0).permutation(run.samples).tolist())
    for method, row in rows(run, "harmonic").items():
        other = rows(shuffled, "harmonic")[method]
        assert (row.rank, row.low, row.difference_low) == pytest.approx(
            (other.rank, other.low, other.difference_low)
        )


@pytest.mark.parametrize(
    ("name", "metrics"), [("rep3", {}), ("toxicity", {"toxicity": Metric((0, 1), higher_is_better=False)})]
)
def test_lower_wins_where_the_metric_says_so(name, metrics):
    run = run_of({"loops": [0.8, 0.9] * 10, "plain": [0, 0.1] * 10}, name, metrics=metrics, reference="loops")
    assert ranks(run) == {"loops": 2, "plain": 1}
    assert rows(run)["plain"].win_rate == 1


@pytest.mark.parametrize(("scored", "rank"), [(3, None), (89, None), (90, 1)])
def test_a_cell_under_nine_tenths_scored_shows_it_and_ranks_nobody(scored, rank):
    run = run_of({"lucky": [2] * scored + [None] * (100 - scored), "plain": [0, 1] * 50})
    lucky = rows(run)["lucky"]
    assert (lucky.mean, lucky.n, lucky.unscored, lucky.rank) == (2, scored, 100 - scored, rank)
    assert rows(run)["plain"].rank == (2 if rank else 1)
    assert f"{scored}/100 scored" in repr(Results(run))


def test_a_metric_with_no_score_is_null():
    row = rows(run_of({"a": [None, float("nan")]}, "keyword"))["a"]
    assert (row.mean, row.low, row.high, row.rank, row.n, row.unscored) == (None, None, None, None, 0, 2)


@pytest.mark.parametrize("field", ["sample", "concept"])
def test_repeated_answers_do_not_shrink_an_interval(field):
    run = run_of({"a": [0, 1, 2, 2, 0, 1] * 3, "b": [0, 0, 1, 2, 0, 1] * 3}, reference="b")
    copies = [
        replace(s, **{field: k if field == "sample" else str(k)}) for s in run.samples for k in range(10)
    ]
    once, tenfold = rows(run)["a"], rows(replace(run, samples=copies))["a"]
    assert tenfold.n == 10 * once.n
    assert (tenfold.low, tenfold.high, tenfold.difference_low) == pytest.approx(
        (once.low, once.high, once.difference_low)
    )


def test_methods_with_no_item_in_common_are_not_ranked_together():
    samples = [sample("a", i, {"harmonic": 2}) for i in range(20)]
    samples += [sample("b", i, {"harmonic": 0}) for i in range(20, 30)]
    assert ranks(Run("local", samples)) == {"a": 1, "b": None}


def test_the_average_weighs_models_equally_and_needs_all_of_them():
    samples = [sample("a", i, {"harmonic": i % 2}, model="small") for i in range(30)]
    samples += [sample(m, i, {"harmonic": 2}, model="large") for m in "ab" for i in range(10)]
    (average,) = Results(Run("local", samples)).averages
    assert (average.method, average.mean, average.n) == ("a", pytest.approx(1.25), 40)


def test_an_audit_reports_and_ranks_by_the_strong_judge():
    samples = [
        sample(method, i, {"harmonic": cheap, "rep3": 0.1}, audited={"harmonic": strong} if i < 25 else None)
        for method, cheap, strong in (("fools", 2, 0), ("honest", 1, 1))
        for i in range(100)
    ]
    run = Run("local", samples, audit=Audit("gpt-oss", 0.25))
    found = rows(run, "harmonic")
    assert [(row.mean, row.rank) for row in found.values()] == [(0, 2), (1, 1)]
    assert "gpt-oss" in found["fools"].judge and rows(run, "rep3")["fools"].mean == pytest.approx(0.1)
    assert "prediction-powered inference from its ratings of 25%" in " ".join(printed(Results(run)).split())


def test_a_failing_strong_judge_costs_the_rank():
    samples = [
        sample("a", i, {"harmonic": 1}, audited={"harmonic": 1 if i else None} if i < 5 else None)
        for i in range(50)
    ]
    assert ranks(Run("local", samples, audit=Audit("gpt-oss", 0.1))) == {"a": None}


def detections(method, concept, scores, labels):
    return [
        sample(
            method,
            f"{concept} {i}",
            {"detection_score": s, "detection_label": y, "detection_predicted": int(s > 0.5)},
            task="detection",
            concept=concept,
        )
        for i, (s, y) in enumerate(zip(scores, labels, strict=True))
    ]


def test_detection_equals_scikit_learn_per_concept_then_averaged():
    rng, samples, expected = np.random.default_rng(0), [], []
    for concept, size in (("bees", 20), ("jazz", 75)):
        labels = np.arange(size) % 3 == 0
        scores = (labels + rng.normal(size=size)).round(1)  # with ties
        samples += detections("probe", concept, scores, labels)
        expected.append((roc_auc_score(labels, scores), f1_score(labels, scores > 0.5)))
    found = Results(Run("none", samples)).rows
    assert [row.metric for row in found] == ["auroc", "f1"]
    assert [row.mean for row in found] == pytest.approx(np.mean(expected, axis=0))


def test_a_task_names_its_own_aggregates_and_a_score_called_f1_is_a_mean():
    samples = detections("probe", "bees", [0.1, 0.9, 0.6, 0.7], [0, 1, 1, 0])
    metrics = {"area": Metric((0, 1), aggregate="auroc"), "balance": Metric((0, 1), aggregate="f1")}
    found = Results(Run("none", samples, metrics=metrics, headlines={"detection": "balance"})).rows
    assert [(row.metric, row.mean) for row in found] == [("balance", pytest.approx(0.8)), ("area", 0.75)]
    assert rows(run_of({"a": [0.2, 0.4]}, "f1"))["a"].mean == pytest.approx(0.3)


def test_a_perfect_detector_has_an_interval_and_beats_a_guess():
    labels = [0, 1] * 30
    guess = np.random.default_rng(0).random(60)
    run = Run(
        "none", detections("perfect", "bees", labels, labels) + detections("guess", "bees", guess, labels)
    )
    for metric in ("auroc", "f1"):
        perfect, guessed = rows(run, metric).values()
        assert 0.9 < perfect.low < perfect.high == perfect.mean == 1
        assert (perfect.rank, guessed.rank) == (1, 2)


def test_a_concept_with_one_class_is_unscored():
    run = Run("none", detections("a", "bees", [0, 1], [0, 1]) + detections("a", "jazz", [0, 1], [0, 0]))
    row = rows(run, "auroc")["a"]
    assert (row.mean, row.n, row.unscored) == (1, 2, 2)


@pytest.mark.parametrize("shift", [1, 3])
def test_detection_intervals_cover(shift):
    rng, labels = np.random.default_rng(0), np.arange(72) % 2
    recall, false = norm.cdf(shift - 0.5), norm.cdf(-0.5)
    truths = norm.cdf(shift / 2**0.5), 2 * recall / (1 + recall + false)
    runs = [
        Run("none", detections("a", "bees", shift * labels + rng.normal(size=72), labels)) for _ in range(400)
    ]
    covered = [[r.low <= t <= r.high for r, t in zip(Results(run).rows, truths, strict=True)] for run in runs]
    assert np.mean(covered, axis=0).min() >= 0.93


def plan_of(run):
    results = Results(run)
    (plan,) = sample_sizes(results.columns[0])
    return plan


def test_the_planned_number_of_instructions_separates_four_times_in_five():
    gains = np.array([1.0] * 8 + [-1.0] * 4 + [0.0] * 8)
    plan = plan_of(run_of({"a": 1 + gains, "b": [1] * 20}))
    assert (plan.instructions, plan.more_concepts) == (20, None)
    total = 20 + plan.more_instructions
    larger = [
        run_of({"a": 1 + g, "b": [1] * total}) for g in np.random.default_rng(0).choice(gains, (200, total))
    ]
    assert 0.72 <= np.mean([ranks(run)["b"] == 2 for run in larger]) <= 0.9


def test_no_plan_separates_equal_methods():
    assert plan_of(run_of({"a": [0, 1] * 10, "b": [1, 0] * 10})).more_instructions is None


def test_only_more_concepts_help_where_the_gain_varies_by_concept():
    gains = [0.9, -0.5, 0.6, -0.4, 0.8, -0.3, 0.2, 0.1]
    samples = [
        sample(method, i, {"harmonic": 1 + gain * (method == "a")}, concept=str(concept))
        for method in "ab"
        for concept, gain in enumerate(gains)
        for i in range(100)
    ]
    plan = plan_of(Run("local", samples, generalize="concepts"))
    assert plan.more_instructions is None
    assert 8 + plan.more_concepts == pytest.approx(
        2.8**2 * np.var(gains, ddof=1) / np.mean(gains) ** 2, abs=4
    )
