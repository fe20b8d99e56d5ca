import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
import yaml
from checkpoints import activations, save_sae
from typer.testing import CliRunner

import harness
from harness.cli import app
from harness.errors import SteerboardError
from harness.methods.sae.describing import promoted_tokens
from harness.methods.sae.neuronpedia import search

LIMITED = (429, {"limitPerWindow": 200, "requestWindow": 201, "error": "Too many requests"})


@contextmanager
def serving(reply):
    """A loopback server. `reply` gives a status and JSON for a path and a body."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            calls.append(
                (self.path, json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}"))
            )
            status, content = reply(*calls[-1])
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("location", self.path.removeprefix("/old"))
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", calls
        server.shutdown()


def neuronpedia(path, body):
    """Two pages of 20 results, in which each feature comes ten times."""
    if path.startswith("/old"):
        return 308, {}
    if path.endswith("/2"):
        return 404, {"error": "Not found"}
    if path.startswith("/api/feature"):
        text = {"tokens": ["the", " Tower", " stands"], "values": [0, 4.5, 1], "maxValue": 4.5}
        return 200, {"pos_str": [" Paris"], "activations": [text]}
    start = body["offset"]
    results = [
        {
            "layer": "15-resid-post-aa",
            "index": str(n // 10),
            "description": "towers\x1b[2J",
            "cosine_similarity": 0.8,
        }
        | ({"neuron": {"maxActApprox": 4.77}} if n < 10 else {})
        for n in range(start, start + 20)
    ]
    return 200, {"results": results, "hasMore": not start} | ({} if start else {"nextOffset": 20})


def features(*arguments):
    result = CliRunner().invoke(app, ["features", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_the_first_feature_shown_is_the_one_a_run_takes(sae_config, sae_model, tower, tmp_path):
    row = {"sae": save_sae(tmp_path), "layer": 1, "strength": 1}
    (file := tmp_path / "study.yaml").write_text(yaml.safe_dump(sae_config | {"methods": {"sae": row}}))
    shown = features("the eiffel tower", "--config", file, "--top", 3)
    found = [int(index) for index in re.findall(r"^layer 1, feature (\d+): AUROC", shown, re.MULTILINE)]
    [settings] = harness.run(file).run.settings.values()
    assert len(found) == 3 and found[0] == settings["sae"][tower.name]["feature"]
    peak = activations("dictionary_learning", torch.cat(sae_model.activations(tower.examples, 1)))[
        :, found[0]
    ].max()
    strongest = re.search(r"^ +([\d.]+)  .*\[\[.+\]\]", shown, re.MULTILINE)
    assert float(strongest[1]) >= peak - 0.01


def test_an_llm_labels_features_without_being_told_the_concept(sae_model_folder, tmp_path):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": "tall things\nmore"},
    }
    with serving(lambda *_: (200, {"choices": [choice]})) as (url, calls):
        (writer := tmp_path / "writer.yaml").write_text(yaml.safe_dump({"url": url, "model": "labeller"}))
        where = [
            "--model",
            sae_model_folder,
            "--sae",
            save_sae(tmp_path),
            "--layer",
            1,
            "--out",
            tmp_path / "out",
        ]
        shown = features("rain", *where, "--top", 2, "--label", writer)
    assert shown.count("label: tall things\n") == 2
    prompts = [body["messages"][-1]["content"] for path, body in calls if path.endswith("completions")]
    assert len(prompts) == 2 and all("[[" in prompt for prompt in prompts)


def test_promoted_tokens_are_the_logit_lens(sae_model):
    [token] = sae_model.chat.encode(" tower")
    vector = sae_model.module.get_output_embeddings().weight[token]
    towards, away = promoted_tokens(torch.stack([vector, -vector]), sae_model)
    assert towards[0] == " tower" and " tower" not in away


def test_neuronpedia_is_paged_and_each_feature_comes_once():
    with serving(neuronpedia) as (url, calls):
        cards = search("towers", "llama3.1-8b-it", ["15-resid-post-aa"], 9, f"{url}/old")
    assert [card.feature for card in cards] == [0, 1, 2, 3]
    assert [card.figures["max activation"] for card in cards] == [4.77, None, None, None]
    assert cards[0].texts == [(4.5, "the[[ Tower]] stands")] and cards[2].texts == []
    asked = {"modelId": "llama3.1-8b-it", "query": "towers", "layers": ["15-resid-post-aa"]}
    assert [body for path, body in calls if path == "/api/explanation/search"] == [
        asked | {"offset": offset} for offset in (0, 20)
    ]


def test_the_command_asks_no_more_than_it_needs_and_prints_plain_text():
    with serving(neuronpedia) as (url, calls):
        shown = features("towers", "--neuronpedia", "llama3.1-8b-it", "--url", url, "--top", 1)
    assert [path for path, _ in calls] == [
        "/api/explanation/search-model",
        "/api/feature/llama3.1-8b-it/15-resid-post-aa/0",
    ]
    assert "max activation 4.77" in shown and "' Paris'" in shown and "\x1b" not in shown


def test_the_rate_limit_keeps_what_was_found():
    with serving(lambda path, body: LIMITED if body.get("offset") else neuronpedia(path, body)) as (
        url,
        calls,
    ):
        assert [card.feature for card in search("towers", "model", [], 9, url)] == [0, 1]
    assert len(calls) == 4


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (LIMITED, "hourly limit of 200"),
        ((400, {"message": "Bad model"}), "400: Bad model"),
        ((200, []), "as Neuronpedia"),
    ],
)
def test_neuronpedias_faults(reply, message):
    with serving(lambda *_: reply) as (url, _), pytest.raises(SteerboardError, match=message):
        search("towers", "model", [], 5, url)
