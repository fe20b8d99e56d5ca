import re
import sys
from pathlib import Path

import pytest
import torch
from checkpoints import save_sae
from tiny import tiny_module

from harness.config.decoding import Decoding
from harness.engine.backend import open_backend
from harness.engine.request import Request
from harness.methods.sae import Sae
from harness.methods.sae.tensors import read_tensors
from harness.model.model import Model

WIDTH, SIZE, FEATURE = 4096, 131072, 21576  # the Eiffel Tower study's
PROCESS = Path("/proc/self")


def write_large(folder, column):
    """The real layout and size, as a sparse file: all is zero but the feature's decoder column."""
    path = save_sae(folder)
    file = Path(path.format(layer=1), "ae.pt")
    shapes = {"encoder.weight": (SIZE, WIDTH), "decoder.weight": (WIDTH, SIZE), "encoder.bias": (SIZE,)}
    shapes |= {"b_dec": (WIDTH,), "threshold": ()}
    with torch.serialization.skip_data():
        torch.save({name: torch.empty(shape) for name, shape in shapes.items()}, file)
    start = read_tensors(file)["decoder.weight"].offset
    with file.open("r+b") as opened:
        for row, value in enumerate(column.numpy()):
            opened.seek(start + 4 * (row * SIZE + FEATURE))
            opened.write(value.tobytes())
    assert file.stat().st_size > 4.29e9
    return path


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", (PROCESS / "status").read_text())[1]) * 1024 / 1e6


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_one_feature_of_a_large_checkpoint_takes_little_memory(tmp_path, sae_model, tower):
    column = torch.randn(WIDTH, generator=torch.Generator().manual_seed(0))
    path, module = write_large(tmp_path, column), tiny_module(hidden_size=WIDTH, vocab_size=64)
    model, backend = Model(module.requires_grad_(False), sae_model.chat), open_backend(module, ())

    def answer(edits):
        [done] = backend.generate([Request((1, 5, 9), Decoding(max_new_tokens=8, temperature=0), edits)])
        return done.tokens

    plain, before = answer(()), megabytes("VmRSS")
    (PROCESS / "clear_refs").write_text("5")  # restarts this process's peak
    for mode in ("add", "clamp", "clamp_activation"):
        options = Sae(sae=path, layer=1, feature=FEATURE, strength=5000, unit="absolute", mode=mode)
        weights = options.fit(model, tower)
        torch.testing.assert_close(weights["vectors"][0], column / column.norm())
        assert answer(options.steer(model, tower, weights).edits) != plain
    added = megabytes("VmHWM") - before
    print(f"Added peak memory: {added:.0f} MB")
    assert added < 500
