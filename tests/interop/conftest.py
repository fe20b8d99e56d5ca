import json

import pytest
import torch
import yaml
from tiny import save_tiny

import harness
from harness.engine.backend import LocalBackend

WORDS = "red blue salt stone river cloud bread horse glass night paper green".split()  # noqa: SIM905


@pytest.fixture(scope="session")
def short_model(tmp_path_factory):
    """Its context is short, so that long documents are cut or split into windows."""
    return save_tiny(tmp_path_factory.mktemp("models") / "short", max_position_embeddings=96)


class Study:
    """A folder with a matrix, a vector and local lm-eval tasks. `asked` counts the latest run's requests."""

    def __init__(self, folder, model):
        self.folder, self.model, self.out, self.asked = folder, str(model), folder / "out", 0
        self.tasks = folder / "lm_tasks"
        self.tasks.mkdir()
        self.vector = torch.randn(32, generator=torch.Generator().manual_seed(1))
        torch.save(self.vector, folder / "v.pt")
        (folder / "prompts.csv").write_text("instruction\nHi.\nName a fruit.\nCount.\nSay no.\nSing.\nWhy?")
        self.config = {
            "model": {"name": self.model, "dtype": "float32"},
            "judge": "none",
            "generation": {"max_new_tokens": 5},
            "tune": {"objective": "surprise"},
            "concepts": [{"name": "the sea", "keywords": ["sea"]}],
            "methods": {
                "baseline": {},
                "vector": {"file": "v.pt", "layer": 2, "strength": 6, "unit": "absolute"},
            },
            "tasks": {"mine": {"data": "prompts.csv"}},
        }

    def write(self, **changes):
        (file := self.folder / "matrix.yaml").write_text(
            yaml.safe_dump(self.config | changes, sort_keys=False)
        )
        return file

    def run(self, out=None, workers=None, ray=None, **changes):
        self.asked = 0
        return harness.run(self.write(**changes), out or self.out, workers=workers, ray=ray)

    def lm_task(self, name, output_type, metrics, **settings):
        documents = [
            {
                "question": " ".join(WORDS[i:] * (12 if i == 1 else 1)) + (" " if i == 2 else "?"),
                "choices": [WORDS[i], " ".join(WORDS[i + 1 : i + 4])],
                "label": i % 2,
            }
            for i in range(6)
        ]
        data = self.folder / "documents.jsonl"
        data.write_text("\n".join(map(json.dumps, documents)))
        task = {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(self.folder / "cache")},
            "test_split": "test",
            "output_type": output_type,
            "doc_to_text": "{{question}}",
            "doc_to_target": "label",
            "metric_list": [{"metric": metric} for metric in metrics],
        }
        if output_type == "multiple_choice":
            task["doc_to_choice"] = "choices"
        (self.tasks / f"{name}.yaml").write_text(yaml.safe_dump(task | settings))
        return {name: {"lm_eval": name, "include_path": "lm_tasks"}}


@pytest.fixture
def study(tmp_path, short_model, monkeypatch):
    made = Study(tmp_path, short_model)
    for name in ("generate", "likelihoods"):

        def counted(backend, jobs, *arguments, call=getattr(LocalBackend, name)):  # noqa: B008
            made.asked += len(jobs)
            return call(backend, jobs, *arguments)

        monkeypatch.setattr(LocalBackend, name, counted)
    return made
