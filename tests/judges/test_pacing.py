import pytest
from rate_limits import bucket, fixed, simulate, sliding

HEADERS = {
    "whole seconds": lambda wait: {"retry-after": str(int(wait) + 1)},
    "milliseconds": lambda wait: {"retry-after-ms": f"{1000 * wait:.0f}"},
    "none": lambda wait: {},
}
LIMITS = {
    "evenly spaced": lambda: bucket(8, burst=1),
    "bucket": lambda: bucket(8, burst=8),
    "sliding second": lambda: sliding(8, seconds=1),
    "each second": lambda: fixed(8, seconds=1),
    "sliding minute": lambda: sliding(480, seconds=60),
}


@pytest.mark.parametrize("headers", HEADERS)
@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_of_eight_a_second_is_used_well_and_seldom_hit(limit, headers):
    seconds, refused = simulate(LIMITS[limit](), HEADERS[headers], requests=2400, latency=0.5)
    assert 2400 / seconds >= 0.85 * 8
    assert refused <= 0.15 * 2400
