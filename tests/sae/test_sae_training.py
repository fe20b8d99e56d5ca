import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import harness
from harness.config.source import Source
from harness.errors import SteerboardError
from harness.methods.sae import loading, training
from harness.methods.sae.source import OWN_CORPUS, Training
from harness.methods.sae.training import train, train_further
from harness.model import model as model_file
from harness.tasks.reading import read_task

OPTIONS = Training(size=48, k=2, epochs=15)


def planted(directions, count, scale=1.0):
    generator = torch.Generator().manual_seed(1)
    chosen = torch.randint(len(directions), (count, 2), generator=generator)
    return scale * (directions[chosen] * (1 + torch.rand(count, 2, 1, generator=generator))).sum(dim=1)


DIRECTIONS = normalize(torch.randn(21, 32, generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize("scale", [0.01, 500])
def test_recovers_planted_directions_at_any_scale_despite_a_sink(scale):
    states = planted(DIRECTIONS[:20], 4000, scale)
    states[::100] = 300 * scale
    decoder = train(states, OPTIONS, seed=0)["decoder"]
    assert_close(decoder.norm(dim=1), torch.ones(48))
    assert (DIRECTIONS[:20] @ decoder.T).amax(dim=1).mean() > 0.9


def test_further_training_learns_a_new_direction_and_keeps_the_old():
    general = train(planted(DIRECTIONS[:20], 4000), OPTIONS, seed=0)
    assert_close(general, train(planted(DIRECTIONS[:20], 4000), OPTIONS, seed=0), atol=0, rtol=0)
    further = train_further(general, planted(DIRECTIONS[17:], 300), OPTIONS, seed=0)
    before, after = ((DIRECTIONS @ weights["decoder"].T).amax(dim=1) for weights in (general, further))
    assert before[20] < 0.6 and after[20] > 0.9 and after[:20].mean() > 0.9


def test_the_model_writes_what_the_projects_text_lacks(sae_model, tmp_path, monkeypatch):
    (own := tmp_path / "own.txt").write_text("Rain fell on the hills all day.\n\nWe stayed in and read.")
    monkeypatch.setattr(training, "OWN_CORPUS", own)
    texts = [example.text for example in training.training_text(sae_model, Training(tokens=100))]
    assert texts[:2] == own.read_text().split("\n\n") and texts[2].startswith("Rain fell on the")
    assert sum(len(sae_model.chat.encode(text)) for text in texts) >= 100


def test_a_users_corpus(sae_model, tmp_path):
    (file := tmp_path / "mine.csv").write_text("id,Text\n1,One fish.\n2,\n3," + "word " * 500)
    texts = [example.text for example in training.training_text(sae_model, Training(corpus=file, tokens=200))]
    assert texts[0] == "One fish." and [len(sae_model.chat.encode(text)) for text in texts] == [3, 128, 69]
    (file := tmp_path / "empty.txt").write_text("\n\n")
    with pytest.raises(SteerboardError, match="holds no text"):
        training.training_text(sae_model, Training(corpus=file))


def test_the_projects_text_holds_no_instruction():
    task, text = read_task("everyday", Source({})), OWN_CORPUS.read_text(encoding="utf-8").casefold()
    assert not [
        item for item in (*task.items("tune"), *task.items("eval")) if item.instruction.casefold() in text
    ]


def test_rows_concepts_and_layers_share_the_work(sae_config, tmp_path, monkeypatch):
    trainings, read, capture = [], [], model_file.capture
    monkeypatch.setattr(loading, "train", lambda *arguments: trainings.append(1) or train(*arguments))
    monkeypatch.setattr(
        model_file, "capture", lambda m, texts, at: read.extend(texts) or capture(m, texts, at)
    )
    row = {"method": "sae", "sae": {"train": {"size": 64, "tokens": 400, "epochs": 2}}, "strength": 0.5}
    methods = {
        "one": row | {"layer": 1},
        "two": row | {"edits": [{"layer": 1}, {"layer": 2}], "mode": "clamp"},
    }
    run = harness.run(sae_config | {"concepts": ["tea", "rain"], "methods": methods}, tmp_path).run
    assert not run.failures and len(trainings) == 2 and len(read) == len(set(read))
    assert any("trained on the spot" in note and "concept's own examples" in note for note in run.notes)
