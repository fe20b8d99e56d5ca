"""A judge with default settings against a loopback mock with a rate limit, an outage and a moderated text.

python -m bench.rate_limit [--limit sliding|fixed|spaced]
"""

import argparse
import time
from collections import Counter

from harness.config.source import Source
from harness.judges import load_judge
from harness.records import Answer, Concept
from tests.judges.mock_judge import completion, refusal, serving
from tests.judges.rate_limits import bucket, fixed, sliding

RATE, ANSWERS, LATENCY = 8, 240, 0.5
OUTAGE_START, OUTAGE_SECONDS = 20, 60
LIMITS = {
    "sliding": sliding(RATE, seconds=1),
    "fixed": fixed(RATE, seconds=1),
    "spaced": bucket(RATE, burst=1),
}


def measure(limit):
    replies, statuses, paid = {}, Counter(), Counter()
    start = time.monotonic()

    def admit(body):
        """Decides on a request as it arrives, and gives the seconds until its reply."""
        now, prompt = time.monotonic(), body["messages"][0]["content"]
        if 0 < now - start - OUTAGE_START < OUTAGE_SECONDS:
            reply = (*refusal(503, "overloaded"), {})
        elif limit(now):
            reply = (*refusal(429, "slow down"), {"Retry-After": 1})
        elif "Answer 77." in prompt:
            reply = refusal(403, "This model requires moderation. Your input was flagged.")
        else:
            reply = completion("Rating: [[1]]")
            paid[prompt] += 1
        replies[id(body)] = reply
        statuses[reply[0]] += 1
        return LATENCY if reply[0] == 200 else 0.02

    with serving(lambda body: replies.pop(id(body)), admit) as server:
        scorers = load_judge(Source({"url": server.url, "model": "my-judge"})).scorers
        answers = [Answer(Concept("owls"), "Count.", f"Answer {n}.") for n in range(ANSWERS)]
        futures = [scorer.submit(answer) for answer in answers for scorer in scorers]
        rated = sum(future.result().value is not None for future in futures)
        seconds = time.monotonic() - start - OUTAGE_SECONDS
        scorers[0].close()
    print(f"{rated} of {len(futures)} ratings, at {len(futures) / seconds / RATE:.0%} of the allowed rate")
    print(f"paid for twice: {sum(count > 1 for count in paid.values())}; replies: {dict(statuses)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", choices=LIMITS, default="sliding")
    measure(LIMITS[parser.parse_args().limit])
