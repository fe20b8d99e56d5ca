"""What a dry run says of the time, the servers' tokens and the money that a run still needs."""

from collections import defaultdict

from harness.errors import SteerboardError
from harness.phrases import counted
from harness.runner import speed
from harness.runner.demand import Demand, ServerDemand

START_SECONDS = 20  # for imports, loading and the reports
LOCAL_JUDGE_COST = 3e8  # operations for each token that it reads, as timed
STEPS = ("writing", "fitting", "tuning", "evaluating", "judging")


def estimates(demand: Demand, has_workers: bool = False) -> list[str]:
    sentences = [_server_sentence(role, server) for role, server in demand.servers.items()]
    left_out = list(dict.fromkeys(demand.left_out))
    if demand.models or demand.local_judge_tokens:
        no_time = "Time: unknown, since it depends on the workers."
        sentences.append(no_time if has_workers else _time_sentence(demand))
    if demand.servers:
        left_out.append("the time spent waiting for a server")
    return sentences + ([f"Not estimated: {', '.join(left_out)}."] if left_out else [])


def seconds_by_step(demand: Demand) -> dict[str, float]:
    """Raises, with the reason, where they cannot be known."""
    operations: dict[str, float] = defaultdict(float)
    for step, spec, tokens in demand.models:
        cost = speed.token_cost(spec)
        operations[step] += tokens.read * cost.read
        operations[step] += tokens.predicted * cost.predicted
        operations[step] += tokens.generated * cost.generated
    if demand.local_judge_tokens:
        speed.require_no_gpu("the local judge", device="auto")
        operations["judging"] += demand.local_judge_tokens * LOCAL_JUDGE_COST
    rate = speed.operations_per_second()
    return {"starting": START_SECONDS} | {step: operations[step] / rate for step in STEPS if operations[step]}


def _time_sentence(demand: Demand) -> str:
    try:
        seconds = seconds_by_step(demand)
    except SteerboardError as error:
        return f"Time: unknown, since {error}."
    steps = ", ".join(f"{step} {_duration(own)}" for step, own in seconds.items())
    return (
        f"Time: roughly {_duration(sum(seconds.values()))} on this processor, at its speed in float32 "
        f"({steps}). It may take half or twice that."
    )


def _server_sentence(role: str, server: ServerDemand) -> str:
    sentence = (
        f"The {role}: {counted(round(server.calls), 'call')}, with about {_rounded(server.tokens_in)} tokens "
        f"in and {_rounded(server.tokens_out)} out (up to {_rounded(server.most_tokens_out)} if it thinks)."
    )
    if not (price := server.endpoint.price):
        return f"{sentence} Give it a `price` to see the cost."
    likely, most = (price.of(server.tokens_in, out) for out in (server.tokens_out, server.most_tokens_out))
    return f"{sentence} That costs about ${likely:,.2f} (up to ${most:,.2f})."


def _rounded(number: float) -> str:
    """To two digits, since no more are known."""
    return f"{float(f'{number:.2g}'):,.0f}"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{_rounded(seconds / length)} {unit}"
    return f"{_rounded(max(seconds, 1))} s"
