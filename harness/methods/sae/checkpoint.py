"""Turns a checkpoint's files into an autoencoder."""

import json
import pickle
from typing import Any

from harness.errors import SteerboardError
from harness.methods.sae.autoencoder import Autoencoder
from harness.methods.sae.layouts import Hook
from harness.methods.sae.locating import Files, locate
from harness.methods.sae.tensors import read_tensors


def read_checkpoint(address: str, revision: str | None = None) -> tuple[Autoencoder, Hook | None]:
    """The SAE, and the place that it reads, if its config or its path says."""
    files = locate(address, revision)
    try:
        return _read(files)
    except KeyError as error:
        reason = f"it lacks {error}"
    except pickle.UnpicklingError:
        reason = "it holds more than plain tensors, and loading it could run code"
    except Exception as error:  # three file formats, each with errors of its own
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
    raise SteerboardError(f"cannot read {address} as a {files.layout.name} checkpoint: {reason}")


def _read(files: Files) -> tuple[Autoencoder, Hook | None]:
    layout, tensors = files.layout, read_tensors(files.weights)
    settings = layout.settings(json.loads(files.config.read_bytes()) if files.config else {}, tensors)
    hook = settings.pop("hook", None) or files.named_hook

    def matrix(name: str) -> Any:
        return tensors[name.removesuffix(".T")].T if name.endswith(".T") else tensors[name]

    encoder, decoder, bias = matrix(layout.encoder), matrix(layout.decoder), tensors[layout.bias]
    if len(encoder.shape) != 2 or encoder.shape != decoder.shape or bias.shape != encoder.shape[:1]:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in tensors.items())
        raise SteerboardError(f"its shapes do not fit together: {shapes}")
    return Autoencoder(encoder, decoder, bias, **settings), hook
