import pytest
import yaml
from tiny import save_tiny

import harness
from harness.engine.backend import LocalBackend

INSTRUCTIONS = [
    "Hi.",
    "Name a fruit.",
    "Why is the sky blue on a clear day?",
    "Count.",
    "Say no.",
    "Sing a song.",
]


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("models") / "tiny")


class Project:
    """A folder with a small matrix on a tiny model. `generated` counts the answers of the latest run."""

    def __init__(self, folder, model):
        self.folder, self.file, self.out = folder, folder / "matrix.yaml", folder / "results" / "matrix"
        self.generated = 0
        (folder / "prompts.csv").write_text("\n".join(["instruction", *INSTRUCTIONS]))
        self.config = {
            "model": {"name": str(model), "dtype": "float32"},
            "judge": "none",
            "generation": {"max_new_tokens": 5},
            "tune": {"objective": "surprise"},
            "concepts": [{"name": "the sea", "keywords": ["sea"]}],
            "methods": {"baseline": {}, "diffmean": {"strength": 1}},
            "tasks": {"mine": {"data": "prompts.csv"}},
        }

    def write(self, **changes):
        self.file.write_text(yaml.safe_dump(self.config | changes, sort_keys=False))
        return self.file

    def run(self, out=None, **changes):
        self.generated = 0
        return harness.run(self.write(**changes), out).run

    @staticmethod
    def answers(run, method):
        return [sample.answer for sample in run.samples if sample.method == method]


@pytest.fixture
def project(tmp_path, tiny_folder, monkeypatch):
    made, generate = Project(tmp_path, tiny_folder), LocalBackend.generate

    def counted(backend, requests, *arguments):
        made.generated += len(requests)
        return generate(backend, requests, *arguments)

    monkeypatch.setattr(LocalBackend, "generate", counted)
    return made
