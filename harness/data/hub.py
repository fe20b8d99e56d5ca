"""Data from the Hugging Face hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.data import formats
from harness.data.tables import SUFFIXES, Columns, TableRow
from harness.errors import SteerboardError

FILE = re.compile(r"hf://datasets/(?P<repo_id>[^/@]+/[^/@]+)/(?P<filename>.+)")


def is_id(name: str, folder: Path) -> bool:
    """Whether `name` is an owner/name on the hub, rather than a path or a mistyped one."""
    fits = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not name.lower().endswith(SUFFIXES)
    return bool(fits) and not (folder / name).exists()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries raise a dozen unrelated kinds
        raise SteerboardError(
            f"could not load the dataset '{name}': {str(error).strip().partition(chr(10))[0]}\n"
            "Check its name and the network, run `hf auth login` if it is gated, or give a local copy's path."
        ) from None


def download_file(address: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    if not (parts := FILE.fullmatch(address)):
        raise SteerboardError(f"expected hf://datasets/OWNER/NAME/FILE, not '{address}'")
    with _explained(address):
        return Path(
            hf_hub_download(parts["repo_id"], parts["filename"], repo_type="dataset", revision=revision)
        )


def download_folder(name: str, pattern: str) -> Path:
    from huggingface_hub import snapshot_download

    with _explained(name):
        return Path(snapshot_download(name, repo_type="dataset", allow_patterns=pattern))


def read_dataset(
    name: str, columns: Columns, subset: str | None, split: str, revision: str | None
) -> list[TableRow]:
    from datasets import load_dataset

    with _explained(name):
        dataset = load_dataset(name, subset, split=split, revision=revision)
    formats.check_rows(name, len(dataset))
    wanted = list(filter(columns.wants, dataset.column_names))
    return columns.select(name, formats.numbered(name, dataset.select_columns(wanted) if wanted else dataset))
