"""One formula that covers every layout. It never holds more than a slice of a large SAE."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from harness.errors import SteerboardError
from harness.steering import Site

SLICE = 2**23  # how many weights, or activations, are held at once


@dataclass(eq=False)
class Autoencoder:
    """pre = encoder · (scale · normalize(x) - center) + bias, kept where positive and past the gate."""

    encoder: Any  # [features, width]: a tensor, or a matrix that stays in its file
    decoder: Any  # [features, width]
    bias: Tensor
    center: Any = 0.0
    threshold: Any = 0.0  # one number, or one for each feature
    k: int = 0  # if set, only a token's k largest pass
    grouped: bool = False  # or rather the largest in each of k equal groups
    scale: float = 1.0
    normalize: str = "none"
    zero_mean: bool = False  # whether each state's own mean is taken away first
    decoder_norm_in: Literal["gate", "activation"] | None = None  # what the decoder's norms multiply
    _rows: dict[int, Any] = field(default_factory=dict, repr=False)

    @property
    def size(self) -> int:
        return self.encoder.shape[0]

    @property
    def width(self) -> int:
        return self.encoder.shape[1]

    def vectors(self, features: Sequence[int]) -> Tensor:
        """The decoder's rows [features, width]."""
        for feature in features:
            if not 0 <= feature < self.size:
                raise SteerboardError(f"there is no feature {feature}: the SAE has 0 to {self.size - 1}")
        return torch.cat([self.decoder[feature : feature + 1] for feature in features]).float()

    def encode(self, hidden: Tensor, features: Sequence[int]) -> Tensor:
        """The activations [tokens, features] of a few features."""
        inputs, _ = self._inputs(hidden)
        active = torch.cat([self._gated(inputs, feature, feature + 1) for feature in features], dim=1)
        if self.k and (firing := active.any(dim=1)).any():  # elsewhere, the other features do not matter
            wanted = torch.tensor(features, device=hidden.device)
            passed = torch.zeros_like(active, dtype=torch.bool)
            passed[firing] = (self._winners(inputs[firing])[:, :, None] == wanted).any(dim=1)
            return active * passed
        return active

    def slices(self, hidden: Tensor) -> Iterator[Tensor]:
        """The activations of every feature, as consecutive slices [tokens, some features]."""
        inputs, _ = self._inputs(hidden)
        winners = self._winners(inputs) if self.k else None
        for start, stop in self._spans(len(inputs)):
            active = self._gated(inputs, start, stop)
            if winners is not None:  # winners outside the slice land in two spare columns
                passed = active.new_zeros(len(inputs), stop - start + 2)
                active *= passed.scatter_(1, winners.clamp(start - 1, stop) - start + 1, 1.0)[:, 1:-1]
            yield active

    def lengths(self, hidden: Tensor, features: Sequence[int]) -> Tensor:
        """How far each feature's activation reaches along its unit vector, in the model's own units."""
        norms = torch.cat([self._slice(feature, feature + 1)[3] for feature in features]).to(hidden.device)
        return self.encode(hidden, features) * norms / self._inputs(hidden)[1]

    def _inputs(self, hidden: Tensor) -> tuple[Tensor, Any]:
        """What the encoder sees, and the factor by which each token was scaled."""
        factor: Any = self.scale
        if self.zero_mean or self.normalize == "layer_norm":
            hidden = hidden - hidden.mean(dim=-1, keepdim=True)
        if self.normalize == "layer_norm":
            factor = 1 / (hidden.std(dim=-1, keepdim=True) + 1e-5)
        elif self.normalize == "constant_norm_rescale":
            factor = self.width**0.5 / hidden.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        return hidden * factor - torch.as_tensor(self.center).to(hidden), factor

    def _slice(self, start: int, stop: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """These features' weights, biases and thresholds, and the length that one unit of each decodes to."""
        is_row = stop == start + 1
        if is_row and start in self._rows:
            return self._rows[start]
        norms = torch.ones(stop - start)  # a scan that does not need them skips the decoder
        if is_row or self.decoder_norm_in:
            norms = (self.vectors([start]) if is_row else self.decoder[start:stop].float()).norm(dim=1)
        weights, bias = self.encoder[start:stop].float(), self.bias[start:stop].float()
        threshold = torch.as_tensor(self.threshold).expand(self.size)[start:stop].float().clamp(min=0)
        if self.decoder_norm_in == "gate":
            threshold = threshold / norms
        elif self.decoder_norm_in == "activation":
            weights, bias, norms = weights * norms[:, None], bias * norms, torch.ones_like(norms)
        if is_row:
            self._rows[start] = (weights, bias, threshold, norms)
        return weights, bias, threshold, norms

    def _gated(self, inputs: Tensor, start: int, stop: int) -> Tensor:
        weights, bias, threshold, _ = (part.to(inputs.device) for part in self._slice(start, stop))
        pre = torch.addmm(bias, inputs, weights.T)
        return pre * (pre > threshold)

    def _spans(self, tokens: int, step: int = 0) -> list[tuple[int, int]]:
        step = step or max(2, SLICE // max(self.width, tokens))
        return [(start, min(start + step, self.size)) for start in range(0, self.size, step)]

    @torch.no_grad()
    def _winners(self, inputs: Tensor) -> Tensor:
        """The features [tokens, k] that pass the top-k gate."""
        values, indices = inputs[:, :0], inputs[:, :0].long()
        for start, stop in self._spans(len(inputs), self.size // self.k if self.grouped else 0):
            best = self._gated(inputs, start, stop).topk(1 if self.grouped else min(self.k, stop - start))
            values, indices = (
                torch.cat([values, best.values], 1),
                torch.cat([indices, best.indices + start], 1),
            )
            values, kept = values.topk(min(self.k, values.shape[1]))
            indices = indices.gather(1, kept)
        return indices


@dataclass(frozen=True)
class ClampActivation:
    """x + (a - f(x))·v: replaces each feature's share of x, and keeps all that the SAE does not explain."""

    identity: str  # equal for equal SAEs, so that rows at several strengths are edited in one call
    features: tuple[int, ...]
    sae: Autoencoder = field(compare=False)
    vectors: Tensor = field(compare=False)

    def __call__(self, hidden: Tensor, site: Site) -> Tensor:
        return hidden + (site.strength - self.sae.lengths(hidden, self.features)) @ self.vectors
