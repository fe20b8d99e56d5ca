import pytest
import torch
from checkpoints import random_sae, save_sae
from torch.nn.functional import normalize

import harness
from harness.errors import SteerboardError
from harness.methods.sae import tracing
from harness.methods.sae.autoencoder import Autoencoder
from harness.records import Answer


def test_a_window_is_centred_on_the_first_mention(sae_model, tower):
    text = "See the Eiffel Tower, the Eiffel Tower."
    answer = Answer(tower, "Where?", text, sae_model.chat.encode(text))
    window = tracing.window(sae_model, answer, "eiffel", before=5, after=2)
    assert (
        window.offsets == range(-2, 3) and sae_model.tokenizer.decode(window.tokens) == "See the Eiffel Tower"
    )
    assert tracing.window(sae_model, answer, "", before=5, after=99).offsets == range(len(answer.tokens))
    assert tracing.window(sae_model, answer, "paris", before=5, after=2) is None


def test_movers_are_averaged_by_offset():
    sae = Autoencoder(torch.eye(3), torch.eye(3), torch.zeros(3))
    plain = torch.tensor([[0.0, 4, 1], [0, 4, 1], [0, 2, 1]])
    steered = torch.tensor([[3.0, 0, 1], [6, 0, 1], [9, 0, 1]])
    rising, falling = tracing.movers(sae, plain, steered, [-1, 0, 0], count=2)
    assert rising == {"feature": 0, "change": 6, "plain": [0, 0], "steered": [3, 7.5]}
    assert (falling["feature"], falling["plain"]) == (1, [4, 3])


def test_a_trace_of_vector_and_prompt_rows(sae_config, tmp_path, monkeypatch):
    path = save_sae(tmp_path, "goodfire", layer=2)
    encoder, decoder, *_ = random_sae(2)
    gains = encoder @ normalize(decoder).T  # of each feature, along each feature's vector
    feature = int(gains.diagonal().argmax())
    row = {"sae": path, "layer": 2, "feature": feature, "unit": "absolute", "strength": 5000}
    config = sae_config | {
        "methods": {"baseline": {}, "prompt": {}, "sae": row},
        "analyses": {"trace": {"layers": [2], "features": 50, "after": 3}},
    }
    run = harness.run(config, tmp_path / "out").run
    prompted, steered = (section for section in run.sections if section.name.startswith("trace"))
    assert "prompt" in prompted.title and any(line[7] for line in prompted.rows)
    lines = {line[1]: line for line in steered.rows}
    assert steered.rows[0][1] == gains[:, feature].argmax() and lines[feature][2] == "steered"
    assert lines[feature][7] == pytest.approx(5000 * gains[feature, feature].item(), rel=0.02)
    assert all((line[2] == "suppressed") == (gains[f, feature] < 0) for f, line in lines.items())
    assert steered.panels[0].series[0].x == ["0", "1", "2", "3"]

    monkeypatch.setattr(tracing, "replay", None)
    assert harness.run(config, tmp_path / "out").run.sections == run.sections
    config["analyses"] = {"trace": {"layers": [2], "rows": ["sae"], "align": "never said"}}
    assert (
        "None of this row's 2 answers matches"
        in harness.run(config, tmp_path / "out").run.sections[-1].caption
    )


@pytest.mark.parametrize(
    ("options", "message"), [({"rows": ["promt"]}, "mean 'prompt'"), ({"align": "("}, "regular")]
)
def test_bad_options(sae_config, tmp_path, options, message):
    with pytest.raises(SteerboardError, match=message):
        harness.run(sae_config | {"methods": {"prompt": {}}, "analyses": {"trace": options}}, tmp_path)
