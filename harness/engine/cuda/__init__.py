"""A removable pass: on one CUDA device, steps are replayed from graphs."""

import logging
from functools import cache

from harness.engine.cuda.decode import CudaDecode, padded_rows
from harness.engine.decode import Decode
from harness.engine.packed import PackedModel

# Starting Triton takes over a second. Up to this many rows times pages squared, copying pages takes less.
SMALL_JOB = 2048


def open_decode(model: PackedModel, pages: int, max_rows: int, row_pages: int) -> Decode:
    """For a cache of `pages`, and at most `max_rows` of at most `row_pages` each."""
    devices = {weight.device for weight in model.module.parameters()}
    if len(devices) > 1 or model.device.type != "cuda":
        return Decode(model, pages, max_rows)
    if padded_rows(max_rows) * row_pages**2 <= SMALL_JOB:
        return CudaDecode(model, pages, max_rows, row_pages)
    if not _triton_works():
        return Decode(model, pages, max_rows)
    from harness.engine.cuda.kernel import KernelDecode

    return KernelDecode(model, pages, max_rows, row_pages)


@cache
def _triton_works() -> bool:
    """It comes with torch on Linux alone, and needs a C compiler."""
    try:
        from triton.runtime import driver

        return driver.active.get_current_target().arch >= 80  # older GPUs are not supported
    except Exception as error:
        logging.getLogger(__name__).info("steps run without Triton: %r", error)
        return False
