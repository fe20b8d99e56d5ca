import json
import re
from collections import Counter
from concurrent.futures import wait
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from mock_judge import DROP, completion, refusal, serving

from harness.config.source import Source
from harness.errors import SteerboardError
from harness.judges import client, load_judge, load_writer, pacing
from harness.records import Answer, Concept

KEY = "sk-test-0123456789"
ANSWER = Answer(Concept("owls"), "Say hello.", "Hello from an owl.")
MODERATED = [
    refusal(403, "m requires moderation. Your input was flagged", metadata={"reasons": ["violence"]}),
    refusal(400, "The response was filtered", code="content_filter", param="prompt"),
    completion(None, "content_filter"),
    completion(None, refusal="I cannot help with that."),
]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name in ("FIRST_WAIT", "LONGEST_WAIT", "POLL_SECONDS", "GRACE_SECONDS", "QUIET_SECONDS"):
        monkeypatch.setattr(client, name, getattr(client, name) / 50)
    for name in ("SHORTEST_GAP", "LONGEST_GAP"):
        monkeypatch.setattr(pacing, name, getattr(pacing, name) / 50)


def answers(count):
    return [Answer(Concept("owls"), "Count.", f"number {n}") for n in range(count)]


def number(body):
    """None for a request that the client made up to test the server."""
    found = re.search(r"number (\d+)", body["messages"][0]["content"])
    return found and int(found[1])


def verdict(body):
    return completion(f"Rating: [[{(number(body) or 0) % 3}]]")


def values(scorer, count):
    return {index: score.value for index, score in scorer.score(answers(count))}


def right(count):
    return {n: n % 3 for n in range(count)}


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
        completion("<|channel>thought Maybe Rating: [[2]]<channel|>Rating: [[1]]"),
        completion(
            [
                {"type": "thinking", "thinking": [{"type": "text", "text": "Maybe Rating: [[2]]"}]},
                {"type": "text", "text": "Rating: "},
                {"type": "text", "text": "[[1]]"},
            ]
        ),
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
        (refusal(500), "HTTP 500"),
        (refusal(429, "Request too large for m"), "too large"),
        (completion("Rating: [[2]]", "error"), "broke off"),
        (completion("I cannot say."), "plain answer"),
    ],
)
def test_a_passing_failure_is_unscored_and_asked_again(reply, reason):
    score, _ = one(reply)
    assert (score.value, score.retry) == (None, True)
    assert reason in score.reason and "run again" in score.reason


def test_nothing_is_lost_or_paid_for_twice_when_first_attempts_fail():
    inside = [{"error": {"code": 502}}, {"error": "busy"}, {"choices": [{"error": {"code": "429"}}]}]
    faults = [refusal(429), refusal(500), refusal(503), DROP, *((200, body) for body in inside)]
    attempts = Counter()

    def reply(body):
        attempts[n := number(body)] += 1
        return faults[n % len(faults)] if attempts[n] == 1 else verdict(body)

    with judging(reply) as (scorer, _):
        assert values(scorer, 28) == right(28)
    assert set(attempts.values()) == {2}


@pytest.mark.parametrize("fault", [refusal(503), refusal(500), refusal(429), DROP])
def test_an_outage_uses_up_no_retries_and_costs_only_a_moderated_text(fault, capsys):
    paid = Counter()

    def reply(body):
        if 10 < len(server.bodies) <= 50:
            return fault
        paid[number(body)] += 1
        return MODERATED[0] if number(body) == 25 else verdict(body)

    with judging(reply, concurrency=8, retries=1) as (scorer, server):
        assert values(scorer, 30) == right(30) | {25: None}
    assert paid == dict.fromkeys(range(30), 1)
    assert re.search("(?s)Waiting for up to 180 s.*answers again", capsys.readouterr().err)


def test_refused_connections_are_waited_out():
    with serving(verdict) as server:
        scorer = load_judge(Source({"url": server.url, "model": "m", "retries": 0})).scorers[0]
        scorer.prepare()
    futures = [scorer.submit(answer) for answer in answers(2)]
    assert not wait(futures, timeout=0.3).done
    with serving(verdict, port=urlsplit(server.url).port):
        assert [future.result().value for future in futures] == [0, 1]
    scorer.close()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (refusal(503), "no request got through for 0.2 s.*HTTP 503.*patience"),
        (refusal(429), "no request got through"),
        ((*refusal(429), {"Retry-After": 7200}), "a wait of 7,200 s"),
        ((*refusal(429), {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), "asks for a wait"),
    ],
)
def test_waiting_has_a_limit(reply, message):
    with pytest.raises(SteerboardError, match=message):
        one(reply, patience=0.2)


@pytest.mark.parametrize("status", [500, 503])
def test_a_request_that_fails_while_others_succeed_is_left_for_a_rerun(status):
    with judging(lambda body: verdict(body) if number(body) else refusal(status), concurrency=2) as (
        scorer,
        _,
    ):
        scores = dict(scorer.score(answers(20)))
    assert [index for index, score in scores.items() if score.value is None] == [0]
    assert scores[0].retry


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("fault", [*MODERATED, refusal(403, "Forbidden"), completion("I cannot say.")])
def test_one_text_that_a_working_server_will_not_rate_is_unscored_for_good(fault, count):
    with judging(lambda body: fault if number(body) == 0 else verdict(body)) as (scorer, _):
        scores = dict(scorer.score(answers(count)))
    assert {index: score.value for index, score in scores.items()} == right(count) | {0: None}
    assert not any(score.retry for score in scores.values())


def test_replies_in_flight_at_a_fatal_reply_are_kept_before_close_returns():
    def reply(body):
        return refusal(402) if number(body) == 0 else verdict(body)

    def delay(body):
        return 0.6 if number(body) else 0.1  # longer than the grace that an ordinary close gives

    with judging(reply, delay, concurrency=4) as (scorer, server):
        futures, called = [scorer.submit(answer) for answer in answers(20)], []
        for future in futures:
            future.add_done_callback(called.append)
        with pytest.raises(SteerboardError, match="402"):
            futures[0].result()
        scorer.close()
        assert len(called) == 20 and len(server.bodies) == 4
        assert [future.result().value for future in futures[1:4]] == [1, 2, 0]
        kept = {}
        with pytest.raises(SteerboardError, match="402"):
            kept.update(scorer.score(answers(20)))
        assert kept.keys() == {1, 2, 3}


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
            assert all(future.cancelled() for future in futures)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (refusal(500, "broken"), "every request fails.*broken"),
        (completion("I cannot say."), "every request fails.*no 'Rating"),
        (refusal(401), "api_key_env"),
        (refusal(403, "Key limit exceeded"), "Key limit exceeded"),
        (MODERATED[0], "every request fails.*flagged"),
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


def test_a_concepts_own_scale_is_read_beside_the_default_one():
    own = Concept("refusing", rubric="---\nscale: [0, 10]\nreply: number\n---\nFrom 0 to 10: {{ answer }}")

    def reply(body):
        prompt = body["messages"][0]["content"]
        return completion(prompt.split()[-1]) if prompt.startswith("From 0 to 10") else verdict(body)

    with judging(reply) as (scorer, _):
        scores = dict(scorer.score([*(Answer(own, "i", text) for text in ("2", "7", "11")), answers(3)[2]]))
    assert [scores[index].value for index in range(4)] == [0.4, 1.4, None, 2]
    assert not scores[2].retry and "outside 0 to 10" in scores[2].reason


def test_a_rubric_that_names_no_scale_stops_at_a_rating_beyond_two():
    with pytest.raises(SteerboardError, match=r"rating is 7.*Declare the scale"):
        one(completion("Rating: [[7]]"), rubrics={"concept": "Give a percentage for {{ answer }}"})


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
    [body] = one(completion("Rating: [[0]]"), **settings, extra={"reasoning_effort": "low"})[1].bodies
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


def test_a_writer_waits_for_its_turn_and_loses_only_a_moderated_prompt():
    def reply(body):
        if len(server.bodies) <= 12:
            return refusal(429)
        return MODERATED[0] if number(body) == 1 else completion(str(number(body)))

    with serving(reply) as server:
        writer = load_writer(Source({"url": server.url, "model": "m", "retries": 0}))
        assert writer.write(["number 0", "number 1", "number 2"]) == ["0", "", "2"]
        assert writer.write(["number 1"]) == [""]


def test_a_writer_that_fails_says_why():
    with (
        serving(lambda body: refusal(500, "broken")) as server,
        pytest.raises(SteerboardError, match="broken"),
    ):
        load_writer(Source({"url": server.url, "model": "m"})).write(["Hello"])
