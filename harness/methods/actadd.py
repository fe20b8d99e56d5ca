from functools import partial
from typing import Any, ClassVar

from pydantic import field_validator

from harness.config.templates import check_variables, render
from harness.errors import SteerboardError
from harness.methods.base import method
from harness.methods.example_states import shared_prefix
from harness.methods.swept import Swept
from harness.records import Concept
from harness.steering import Edit, Positions, Site, Steering


@method("actadd")
class ActAdd(Swept):
    """Activation addition: two short texts' difference, token by token, where the instruction starts."""

    layer: int | None = None
    """The block whose output is steered."""
    strength: float = 1.0
    """1 adds the difference as it is."""
    positive: str = "I talk about {{ concept }} constantly"
    """The text to add."""
    negative: str = "I talk about things constantly"
    """The text to subtract. The shorter of the two is padded with spaces."""

    sweeps: ClassVar = {"strength": [1, 2, 3, 5, 8]}
    steering_options: ClassVar = frozenset({"strength"})

    @field_validator("positive", "negative")
    @classmethod
    def _known_variables(cls, source: str) -> str:
        return check_variables(source, ("concept",))

    def places(self) -> list[tuple[int | None, str]]:
        return [(self.layer, "")]

    def fit(self, model: Any, concept: Concept) -> Any:
        from harness.model.capture import capture

        texts = [model.chat.encode(render(t, concept=concept.name)) for t in (self.positive, self.negative)]
        space, length = model.chat.encode(" ")[-1:], max(map(len, texts))
        start = shared_prefix(model)
        positive, negative = (start + text + space * (length - len(text)) for text in texts)
        if positive == negative:
            raise SteerboardError("`positive` and `negative` are the same text")
        place = (model.layer(self.layer), "")
        states = dict(capture(model.module, [positive, negative], [place]))
        return {"differences": states[0][place].float() - states[1][place].float()}

    def steer(self, model: Any, concept: Concept, weights: Any) -> Steering:
        change = partial(add_by_position, weights["differences"].to(model.device))
        strength = -self.strength if concept.goal == "suppress" else self.strength
        edit = Edit(model.layer(self.layer), change, (strength,), Positions(answer=False, first=False))
        return Steering(edits=(edit,), settings={"layer": edit.layer, "strength": self.strength})


def add_by_position(differences: Any, hidden: Any, site: Site) -> Any:
    is_covered = site.position[:, None] < len(differences)
    return hidden + is_covered * site.strength * differences[site.position.clamp(max=len(differences) - 1)]
