from harness.methods.base import method
from harness.methods.diffmean import DiffMean
from harness.methods.example_states import Tokens
from harness.methods.vector_steering import Steered, Unit


@method("caa")
class CAA(DiffMean):
    """Contrastive activation addition: the raw mean difference at the answer's letter, or its last token."""

    tokens: Tokens = "last"
    unit: Unit = "raw"
    positions: Steered = "from_prompt_end"
