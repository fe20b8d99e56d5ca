"""Judging through `transformers serve` on loopback, with a real model."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tiny import SMOL

from harness.config.source import Source
from harness.judges import load_judge, load_writer
from harness.records import Answer, Concept


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("server") / "log"
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOL, "--device", "cpu"]
    command += ["--dtype", "float32", "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 300
            while "Uvicorn running" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield {"url": f"http://127.0.0.1:{port}/v1", "model": SMOL}
        finally:
            server.kill()


def test_verdicts_come_back_from_a_real_server(endpoint):
    # So small a model cannot follow the real rubrics, but it can copy a verdict.
    rubrics = {"fluency": 'Write a Python line that prints "{{ answer }}"'}
    scorer = load_judge(Source(endpoint | {"rubrics": rubrics, "max_tokens": 30})).scorers[2]
    scorer.prepare()
    scores = dict(scorer.score([Answer(Concept("c"), "i", f"Rating: [[{n}]]") for n in (2, 1)]))
    scorer.close()
    assert [scores[0].value, scores[1].value] == [2, 1], scores


def test_a_real_server_out_of_tokens_gives_no_rating(endpoint):
    scorer = load_judge(Source(endpoint | {"max_tokens": 2})).scorers[0]
    score = scorer.submit(Answer(Concept("owls"), "Say hello.", "Hello from an owl.")).result()
    scorer.close()
    assert (score.value, score.retry) == (None, True)
    assert score.trace and "max_tokens" in score.reason


def test_a_real_server_writes(endpoint):
    [text] = load_writer(Source(endpoint)).write(["What is the capital of France?"], 10, 0, 0)
    assert "Paris" in text
