"""Searches Neuronpedia's explanations of features. These routes need no key, so none is sent."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx2

from harness.errors import SteerboardError
from harness.methods.sae.cards import TEXTS, TOKENS, Card, snippet
from harness.progress import say

MOST_PAGES = 10  # an address may make 200 searches an hour


class _Limited(SteerboardError):
    pass


def search(query: str, model: str, sources: Sequence[str], count: int, url: str) -> list[Card]:
    """The nearest distinct features. At the rate limit, those found so far are kept."""
    if len(query) < 3:
        raise SteerboardError("Neuronpedia needs a query of at least 3 characters")
    cards: dict[tuple[str, int], Card] = {}
    try:
        with httpx2.Client(base_url=url, follow_redirects=True, timeout=60) as client:
            try:
                for result in _results(client, query, model, sources):
                    if (key := (result["layer"], int(result["index"]))) not in cards:
                        peak = (result.get("neuron") or {}).get("maxActApprox") or None
                        figures = {"similarity": result.get("cosine_similarity"), "max activation": peak}
                        cards[key] = Card(*key, figures, label=result.get("description") or "")
                        _add_details(client, model, cards[key])
                    if len(cards) == count:
                        break
            except _Limited as error:
                if not cards:
                    raise
                say(f"These are only the first results: {error}")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise SteerboardError(f"cannot reach Neuronpedia at {url}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise SteerboardError(f"{url} does not answer as Neuronpedia does ({error!r})") from None
    return list(cards.values())


def _results(client: httpx2.Client, query: str, model: str, sources: Sequence[str]) -> Iterator[Any]:
    route = "/api/explanation/search" if sources else "/api/explanation/search-model"
    body = {"modelId": model, "query": query, "offset": 0} | ({"layers": list(sources)} if sources else {})
    for _ in range(MOST_PAGES):
        page = _content(client.post(route, json=body))
        yield from page["results"]
        if not page.get("hasMore") or page.get("nextOffset") is None:
            return
        body["offset"] = page["nextOffset"]


def _add_details(client: httpx2.Client, model: str, card: Card) -> None:
    reply = client.get(f"/api/feature/{quote(model, safe='')}/{quote(card.place, safe='')}/{card.feature}")
    if reply.status_code == 404:  # an explanation may outlive its feature's page
        return
    details = _content(reply)
    card.promoted = (details.get("pos_str") or [])[:TOKENS]
    for text in (details.get("activations") or [])[:TEXTS]:
        if (tokens := text.get("tokens")) and (values := text.get("values")):
            card.texts.append((max(values), snippet(tokens, values.index(max(values)), "".join)))


def _content(reply: httpx2.Response) -> Any:
    if reply.is_success:
        return reply.json()
    said = {}
    with suppress(ValueError):  # a proxy's error page is not JSON
        said = reply.json()
    if reply.status_code == 429:  # it has no Retry-After and the window is an hour, so waiting is no use
        limit = f" of {said['limitPerWindow']} calls" if "limitPerWindow" in said else ""
        raise _Limited(f"Neuronpedia's hourly limit{limit} is used up. Try again later.")
    reason = said.get("message") or said.get("error") or reply.reason_phrase
    raise SteerboardError(f"Neuronpedia answered {reply.status_code}: {reason!s:.300}")
