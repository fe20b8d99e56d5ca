"""The ways in which servers limit a rate, and a client that meets them in simulated time."""

import heapq
import math
from collections import deque

from harness.judges.client import FIRST_WAIT
from harness.judges.pacing import Pacer
from harness.judges.replies import retry_after


def bucket(rate, burst):
    """Each limit is a function from the time to 0, or to the seconds until there is room."""
    tokens, last = burst, None

    def wait(now):
        nonlocal tokens, last
        tokens, last = min(burst, tokens + (now - (now if last is None else last)) * rate), now
        if tokens < 1:
            return (1 - tokens) / rate
        tokens -= 1
        return 0

    return wait


def sliding(count, seconds):
    times = deque(maxlen=count)

    def wait(now):
        if len(times) == count and now - times[0] < seconds:
            return times[0] + seconds - now
        times.append(now)
        return 0

    return wait


def fixed(count, seconds):
    used = {}

    def wait(now):
        window = now // seconds
        used[window] = used.get(window, 0) + 1
        return 0 if used[window] <= count else (window + 1) * seconds - now

    return wait


def simulate(limit, headers, requests, latency, concurrency=64):
    """The seconds until the last request is admitted, and how many were refused on the way."""
    pacer, now, ready, unsent = Pacer(), 0.3, concurrency, requests
    events, refused = [], 0
    while unsent:
        sends_at = now + pacer.delay(now) if ready else math.inf
        if events and events[0][0] <= sends_at:
            now, number, event, wait = heapq.heappop(events)
            if event == "refused":
                own, shared = retry_after(headers(wait)) or (FIRST_WAIT, 0)
                pacer.limited(number, now, shared)
                heapq.heappush(events, (now + own, number, "waited", 0))
                continue
            ready += 1
            if event == "answered":
                pacer.answered()
            continue
        now, ready = sends_at + 0.001, ready - 1
        number = pacer.send(now)
        if wait := limit(now):
            refused += 1
            heapq.heappush(events, (now + 0.03, number, "refused", wait))
        else:
            unsent -= 1
            heapq.heappush(events, (now + latency, number, "answered", 0))
    return now - 0.3, refused
