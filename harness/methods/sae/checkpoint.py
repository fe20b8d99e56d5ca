"""Finds a checkpoint in a folder or on the hub, and reads it. Finding it does not import torch."""

from __future__ import annotations

import json
import pickle
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from harness.config import resources
from harness.errors import SteerboardError
from harness.methods.sae.layouts import LAYOUTS, Hook, Layout, hook_in_path

if TYPE_CHECKING:
    from harness.methods.sae.autoencoder import Autoencoder


@dataclass(frozen=True)
class Files:
    layout: Layout
    weights: Path
    config: Path | None
    in_path: dict[str, str]  # the settings that the path states, such as the layer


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


def locate(address: str, revision: str | None = None) -> Files:
    """`address` is an absolute path, or else a path on the hub. The file names tell the layout."""
    path = Path(address) if Path(address).is_absolute() else _download(address, revision)
    if not path.exists():
        raise SteerboardError(resources.missing(path))
    for layout in LAYOUTS:
        found = sorted(path.glob(layout.weights)) if path.is_dir() else [path]
        matches = [file for file in found if file.match(layout.weights)]
        if not matches:
            continue
        weights = matches[0]
        if len(matches) > 1:
            raise SteerboardError(f"{address} holds {len(matches)} checkpoints; name one, such as {weights}")
        config = weights.parents[layout.weights.count("/")] / layout.config if layout.config else None
        if config and not config.is_file():
            if not layout.config_is_optional:
                raise SteerboardError(f"{address}: a {layout.name} checkpoint needs its {layout.config}")
            config = None
        full = PurePosixPath(address, *weights.relative_to(path).parts).as_posix()
        named = re.search(layout.path, full) if layout.path else None
        in_path = {name: value for name, value in named.groupdict().items() if value} if named else {}
        return Files(layout=layout, weights=weights, config=config, in_path=in_path)
    names = ", ".join(layout.weights for layout in LAYOUTS)
    raise SteerboardError(f"{address} is no SAE checkpoint. Name the folder or file of one layer's: {names}")


def hub_commit(address: str, revision: str | None) -> str | None:
    """The commit that a hub path stands for, asked once in a process. Offline, the last one seen."""
    return _commit("/".join(PurePosixPath(address).parts[:2]), revision)


@cache
def _commit(repository: str, revision: str | None) -> str | None:
    from huggingface_hub import resolve_revision

    try:
        return resolve_revision(repository, revision=revision).resolved
    except Exception:  # the download will say what is wrong, and fail its row alone
        return revision


@cache
def _download(address: str, revision: str | None) -> Path:
    """Fetches one checkpoint alone, as a repository may hold hundreds."""
    from huggingface_hub import snapshot_download

    owner, name, *inner = PurePosixPath(address).parts
    path = PurePosixPath(*inner)
    patterns = [str(path)]
    for layout in LAYOUTS:
        folder = path
        if inner and path.match(layout.weights):
            folder = path.parents[layout.weights.count("/")]
        else:  # on the hub, a * would match every layer's file, in every subfolder too
            patterns.append(str(folder / layout.weights.replace("*", name, 1)))
        if layout.config:
            patterns.append(str(folder / layout.config))
    commit = hub_commit(address, revision)
    try:
        root = Path(snapshot_download(f"{owner}/{name}", revision=commit, allow_patterns=patterns))
    except Exception as error:  # the library raises a dozen unrelated kinds
        reason = str(error).strip().partition("\n")[0]
        raise SteerboardError(
            f"'{address}' is not a local path, and the hub did not give it: {reason}"
            "\nCheck its name and the network, and run `hf auth login` if it is gated."
        ) from None
    if not (root / path).exists():
        raise SteerboardError(f"{owner}/{name} on the hub has no SAE checkpoint in '{path}'")
    return root / path


def _read(files: Files) -> tuple[Autoencoder, Hook | None]:
    from harness.methods.sae.autoencoder import Autoencoder
    from harness.methods.sae.tensors import read_tensors

    layout, tensors = files.layout, read_tensors(files.weights)
    config = json.loads(files.config.read_bytes()) if files.config else {}
    settings = layout.settings(files.in_path | config, tensors)
    hook = settings.pop("hook", None) or hook_in_path(files.in_path)

    def matrix(name: str) -> Any:
        return tensors[name.removesuffix(".T")].T if name.endswith(".T") else tensors[name]

    encoder, decoder, bias = matrix(layout.encoder), matrix(layout.decoder), tensors[layout.bias]
    if len(encoder.shape) != 2 or encoder.shape != decoder.shape or bias.shape != encoder.shape[:1]:
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in tensors.items())
        raise SteerboardError(f"its shapes do not fit together: {shapes}")
    return Autoencoder(encoder, decoder, bias, **settings), hook
