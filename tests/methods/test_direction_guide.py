"""Runs the examples under "Writing a direction" in docs/extending.md."""

import re
from unittest.mock import patch

import pytest
import torch
import yaml
from small_case import PROMPT_LENGTH, SEA, TOKENS, small_model, states, steering_of
from tiny import save_tiny
from torch.testing import assert_close

import harness
from harness.config.resources import BUILTIN

PAGE = (BUILTIN / "docs" / "extending.md").read_text(encoding="utf-8")
GUIDE = PAGE.partition("## Writing a direction")[2].partition("\n## ")[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", GUIDE, re.DOTALL):
        (folder / name).write_text(code, encoding="utf-8")
    (folder / "asked.txt").write_text("Hello\nGo on\nWhy?\nWhere?")
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1]) | {
        "model": {"name": str(save_tiny(folder / "tiny")), "dtype": "float32"},
        "judge": "none",
        "concepts": [{"name": "the sea", "keywords": ["e"]}],
        "generation": {"max_new_tokens": 3},
        "tune": {"objective": "keyword"},
        "tasks": {"asked": {"data": "asked.txt"}},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    with patch.dict(harness.method.entries):
        yield harness.run(folder / "config.yaml", folder / "out").run


def edits_of(name, **options):
    return steering_of(harness.method.find(name)(layer=1, **options)).edits


def test_only_the_angle_is_tuned_and_shown(run):
    assert not run.failures
    assert [(trial.method, trial.settings) for trial in run.trials] == [
        ("rotation", {"angle": angle}) for angle in (10, 20, 30)
    ]
    [settings] = run.settings.values()
    assert settings["rotation"]["the sea"].keys() == {"angle", "layer"}


def test_the_rotation_turns_by_its_angle(run):
    before, after = states(1), states(1, edits_of("rotation", angle=60))
    assert_close(after.norm(dim=-1), before.norm(dim=-1))
    assert torch.cosine_similarity(before, after).tolist() == pytest.approx([1] + [0.5] * 7, abs=1e-4)


def test_the_gate_follows_the_prompt(run):
    vector = harness.DiffMean(layer=1).fit(small_model(), SEA)["vectors"][0]
    peak = (states(1)[1:PROMPT_LENGTH] @ vector).max().item() / small_model().norms[1]
    for margin, moved in ((0.01, len(TOKENS)), (-0.01, 0)):
        assert (states(1, edits_of("gated", threshold=peak + margin)) != states(1)).any(-1).sum() == moved


def test_erasing_is_the_built_in_ablation(run):
    assert edits_of("erase") == edits_of("ablation")
