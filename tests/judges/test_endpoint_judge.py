import json
import re
from collections import Counter
from concurrent.futures import wait
from contextlib import contextmanager

import pytest
from mock_judge import DROP, completion, refusal, serving

from harness.config.source import Source
from harness.errors import SteerboardError
from harness.judges import load_judge, load_writer
from harness.records import Answer, Concept

KEY = "sk-test-0123456789"
ANSWER = Answer(Concept("owls"), "Say hello.", "Hello from an owl.")


def answers(count):
    return [Answer(Concept("owls"), "Count.", f"number {n}") for n in range(count)]


def number(body):
    return int(re.search(r"number (\d+)", body["messages"][0]["content"])[1])


@contextmanager
def judging(reply, delay=0.0, **settings):
    with serving(reply, delay) as server:
        server.judge = load_judge(Source({"url": server.url, "model": "m", **settings}))
        try:
            yield server.judge.scorers[0], server
        finally:
            server.judge.scorers[0].close()


def one(result, **settings):
    with judging(lambda body: result, **settings) as (scorer, server):
        scorer.prepare()
        return scorer.submit(ANSWER).result(), server


@pytest.mark.parametrize(
    "reply",
    [
        completion("Rating: [[1]]", reasoning="Maybe Rating: [[2]]"),
        completion("Rating: [[1]]", reasoning_content="Maybe Rating: [[2]]"),
        completion("<think>Maybe Rating: [[2]]</think>Rating: [[1]]"),
        completion(
            "<|channel|>analysis<|message|>Maybe Rating: [[2]]<|channel|>final<|message|>Rating: [[1]]"
        ),
    ],
)
def test_the_trace_is_kept_and_is_not_the_verdict(reply):
    score, _ = one(reply)
    assert (score.value, score.retry) == (1, False)
    assert "Maybe" in score.trace


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (completion("", "length"), "max_tokens"),
        (completion(None, "length", reasoning="Rating: [[2]] or"), "max_tokens"),
        (completion("It says Rating: [[2]], but", "length"), "max_tokens"),
        (completion(None), "empty"),
        (completion("<think>Rating: [[2]]"), "empty"),
        ((200, b"<html>"), "not JSON"),
        ((200, {"choices": []}), "not a chat completion"),
        (refusal(400, "too long", param="messages"), "too long"),
        (refusal(503), "HTTP 503"),
    ],
)
def test_a_passing_failure_is_unscored_and_asked_again(reply, reason):
    score, _ = one(reply)
    assert (score.value, score.retry) == (None, True)
    assert reason in score.reason


def test_nothing_is_lost_or_asked_twice_under_rate_limits_and_dropped_connections():
    attempts, verdicts = Counter(), Counter()

    def reply(body):
        attempts[n := number(body)] += 1
        if attempts[n] == 1 and n % 4:
            return [refusal(429), refusal(500), DROP][n % 4 - 1]
        verdicts[n] += 1
        return completion(f"Rating: [[{n % 3}]]")

    with judging(reply) as (scorer, _):
        assert {i: score.value for i, score in scorer.score(answers(80))} == {n: n % 3 for n in range(80)}
    assert set(verdicts.values()) == {1}


def test_a_slow_reply_times_out():
    with judging(lambda body: completion("Rating: [[1]]"), delay=60, timeout=0.05, retries=0) as (scorer, _):
        score = scorer.submit(ANSWER).result()
    assert score.retry and "Timeout" in score.reason


def test_the_three_scorers_share_one_bound_on_requests_in_flight():
    with judging(lambda body: completion("Rating: [[1]]"), delay=0.5, concurrency=4) as (_, server):
        wait([scorer.submit(answer) for scorer in server.judge.scorers for answer in answers(2)])
    assert server.peak == 4


def test_closing_drops_the_work_in_flight_and_the_judge_can_be_used_again():
    with judging(lambda body: completion("Rating: [[1]]"), delay=600, concurrency=2) as (scorer, _):
        for _ in range(2):
            futures = [scorer.submit(answer) for answer in answers(5)]
            scorer.close()
            assert not wait(futures, timeout=30).not_done
            assert all(future.cancelled() for future in futures)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (refusal(500, "broken"), "every request fails.*broken"),
        (completion("I cannot say."), "every request fails.*no 'Rating"),
        (refusal(401), "api_key_env"),
        (refusal(404, "no such model"), "no such model"),
        (refusal(429, code="insufficient_quota"), "account"),
        (refusal(400, param="temperature", code="unsupported_value"), "temperature: null"),
    ],
)
def test_a_judge_that_always_fails_is_an_error_after_a_few_requests(reply, message):
    with judging(lambda body: reply, concurrency=4, retries=0) as (scorer, server):
        with pytest.raises(SteerboardError, match=message):
            list(scorer.score(answers(200)))
        assert len(server.bodies) <= 24


def test_a_judge_that_mostly_fails_gives_unscored_answers():
    with judging(lambda body: completion("Rating: [[2]]" if number(body) < 3 else "Hm.")) as (scorer, _):
        assert Counter(score.value for _, score in scorer.score(answers(100))) == {2: 3, None: 97}


def test_an_unreadable_verdict_is_kept_only_from_a_judge_that_has_worked():
    with judging(lambda body: completion(f"Rating: [[{number(body)}]]")) as (scorer, _):
        scores = [scorer.submit(answers(4)[n]).result() for n in (3, 2, 3)]
    assert [(score.value, score.retry) for score in scores] == [(None, True), (2, False), (None, False)]


def test_a_dead_endpoint_is_found_before_any_work():
    with serving(lambda body: DROP) as server:
        scorer = load_judge(Source({"url": server.url, "model": "m"})).scorers[0]
    with pytest.raises(SteerboardError, match="cannot connect"):
        scorer.prepare()
    scorer.close()


def test_nothing_from_the_environment_reaches_a_judge_that_names_no_key(monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {KEY}\nX-Token: {KEY}")
    score, server = one(completion("Rating: [[2]]"))
    assert score.value == 2
    assert KEY not in json.dumps(server.headers)


@pytest.mark.parametrize("reply", [refusal(500, f"bad {KEY}"), completion(f"{KEY} Rating: [[2]]")])
def test_a_named_key_is_sent_and_never_kept(monkeypatch, reply):
    monkeypatch.setenv("JUDGE_KEY", f"{KEY}\n")
    score, server = one(reply, api_key_env="JUDGE_KEY")
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert KEY not in repr([score, server.judge.identity, server.judge.scorers[0].key(ANSWER)])


def test_a_missing_key_gets_the_next_step(monkeypatch):
    monkeypatch.delenv("JUDGE_KEY", raising=False)
    with pytest.raises(SteerboardError, match="export JUDGE_KEY="):
        one(DROP, api_key_env="JUDGE_KEY")


def test_the_request_holds_what_the_file_says():
    assert one(completion("x"))[1].bodies[0].items() >= {"temperature": 0, "max_tokens": 2048}.items()
    settings = {"temperature": None, "max_tokens_field": "max_completion_tokens"}
    [body] = one(completion("x"), **settings, extra={"reasoning_effort": "low"})[1].bodies
    assert body.keys() == {"model", "messages", "max_completion_tokens", "reasoning_effort"}


def test_a_writer_keeps_the_order_and_gives_a_thinking_model_room():
    def reply(body):
        if body["max_tokens"] == 10:
            return completion(None, "length", reasoning="Hm")
        return completion(f"<think>Hm</think> {number(body)} {body['seed']}")

    with serving(reply) as server:
        writer = load_writer(Source({"url": server.url, "model": "m"}))
        texts = writer.write(["number 1", "number 2", "number 1"], 10, 0.5, 0)
        assert [text[0] for text in texts] == ["1", "2", "1"] and texts[0] != texts[2]
        assert writer.write(["number 2"], 10, 0.5, 0) == [texts[1]]


def test_a_writer_that_fails_says_why():
    with (
        serving(lambda body: refusal(500, "broken")) as server,
        pytest.raises(SteerboardError, match="broken"),
    ):
        load_writer(Source({"url": server.url, "model": "m"})).write(["Hello"])
