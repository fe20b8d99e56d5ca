"""When the next request may go to a server. All of a client's requests share one pace."""

import math

FIRST_RATE = 128.0  # requests a second, once a server has refused any
SLOWER = 0.92  # the rate's factor for a refusal
FASTER = 0.025  # requests a second, added for a reply
SHORTEST_GAP, LONGEST_GAP = 0.05, 2.0  # seconds between requests while none gets through


class Pacer:
    """Sends without delay until the server objects, and then follows its limit from just above.

    It is given the time, in seconds, and never sleeps itself.
    """

    def __init__(self) -> None:
        self.rate = math.inf
        self._gap = 0.0
        self._paused_until = self._last_sent = -math.inf
        self._sent = 0
        self._sent_at_setback = -1

    def delay(self, now: float) -> float:
        """How long the next request must wait."""
        spacing = max(1 / self.rate, self._gap)
        return max(self._paused_until - now, self._last_sent + spacing - now, 0)

    def send(self, now: float) -> int:
        """Gives the request's number, by which its outcome is reported."""
        self._last_sent = now
        self._sent += 1
        return self._sent

    def answered(self) -> None:
        self.rate += FASTER
        self._gap = 0

    def limited(self, number: int, now: float, pause: float) -> None:
        """The server refused a request for its rate limit."""
        if number > self._sent_at_setback and self._gap < LONGEST_GAP:
            # A gap that keeps growing means a spent quota, which says nothing of the rate.
            self.rate = min(self.rate * SLOWER, FIRST_RATE)
        if number == self._sent:
            self._last_sent -= 0.5 / self.rate  # it used no quota, so the next need not wait a whole turn
        if number <= self._sent_at_setback + 1:
            self.failed(number, now, pause)
        else:
            self._pause(now, pause)
            self._sent_at_setback = self._sent

    def failed(self, number: int, now: float, pause: float) -> None:
        """Nothing seems to get through, so requests go one at a time, further and further apart."""
        self._pause(now, pause)
        if number > self._sent_at_setback:  # those that were already on their way tell nothing new
            self._gap = min(max(2 * self._gap, SHORTEST_GAP), LONGEST_GAP)
            self._sent_at_setback = self._sent

    def _pause(self, now: float, seconds: float) -> None:
        self._paused_until = max(self._paused_until, now + seconds)
