"""Finds a checkpoint's files, in a folder or on the hub, and tells its layout from their names."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from harness.config import resources
from harness.errors import SteerboardError
from harness.methods.sae.layouts import LAYOUTS, Hook, Layout, hook_of


@dataclass(frozen=True)
class Files:
    layout: Layout
    weights: Path
    config: Path | None
    named_hook: Hook | None  # what the path says that it reads


def locate(address: str, revision: str | None = None) -> Files:
    """`address` is an absolute path, or else a path on the hub."""
    path = Path(address) if Path(address).is_absolute() else _download(address, revision)
    if not path.exists():
        raise SteerboardError(resources.missing(path))
    for layout in LAYOUTS:
        matches = sorted(path.glob(layout.weights)) if path.is_dir() else [path] * path.match(layout.weights)
        if len(matches) > 1:
            raise SteerboardError(
                f"{address} holds {len(matches)} checkpoints; name one, such as {matches[0]}"
            )
        for weights in matches:
            folder = weights.parents[layout.weights.count("/")]
            config = folder / layout.config if layout.config else None
            if config and not config.is_file() and not layout.config_is_optional:
                raise SteerboardError(f"{address}: a {layout.name} checkpoint needs its {layout.config}")
            full = PurePosixPath(address, *weights.relative_to(path).parts).as_posix()
            named = re.search(layout.named_hook, full) if layout.named_hook else None
            return Files(layout, weights, config if config and config.is_file() else None, hook_of(named))
    names = ", ".join(layout.weights for layout in LAYOUTS)
    raise SteerboardError(f"{address} is no SAE checkpoint. Name the folder or file of one layer's: {names}")


@cache
def _download(address: str, revision: str | None) -> Path:
    """Fetches one checkpoint alone, as a repository may hold hundreds."""
    from huggingface_hub import snapshot_download

    owner, name, *inner = PurePosixPath(address).parts
    path, patterns = PurePosixPath(*inner), []
    for layout in LAYOUTS:
        is_file = bool(inner) and path.match(layout.weights)
        folder = path.parents[layout.weights.count("/")] if is_file else path
        # On the hub, a * would match in every subfolder too.
        own = [layout.weights.replace("*.pt*", f"{name}.pt*"), *filter(None, [layout.config])]
        patterns += [str(path), *(str(folder / file) for file in (own[1:] if is_file else own))]
    try:
        root = Path(snapshot_download(f"{owner}/{name}", revision=revision, allow_patterns=patterns))
    except Exception as error:  # the library raises a dozen unrelated kinds
        reason = str(error).strip().partition("\n")[0]
        raise SteerboardError(
            f"'{address}' is not a local path, and the hub did not give it: {reason}"
            "\nCheck its name and the network, and run `hf auth login` if it is gated."
        ) from None
    if not (root / path).exists():
        raise SteerboardError(f"{owner}/{name} on the hub has no SAE checkpoint in '{path}'")
    return root / path
