import io
import shutil
from pathlib import Path

import pytest
from rich.console import Console
from typer.testing import CliRunner

from harness.cli import app
from harness.progress import with_stand_ins
from harness.report.results import load

STORED = Path(__file__).parents[1] / "stored" / "1" / "run"
ENCODINGS = ["gbk", "latin-1", "ascii"]


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("gbk", "0.5+ 1\u20133 é \u4e2d"),
        ("latin-1", "0.5+ 1-3 é \\u4e2d"),
        ("ascii", "0.5+ 1-3 \\xe9 \\u4e2d"),
    ],
)
def test_only_what_an_encoding_lacks_is_replaced_and_the_stream_is_left_as_it_was(encoding, expected):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    with with_stand_ins(stream):
        stream.write("0.5\N{DAGGER} 1\N{EN DASH}3 é \u4e2d")
    assert (stream.buffer.getvalue().decode(encoding), stream.errors) == (expected, "strict")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_table_prints_in_any_encoding(encoding, tmp_path):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    load(shutil.copytree(STORED, tmp_path / "run")).print(Console(file=stream), everything=True)
    assert b"baseline" in stream.buffer.getvalue()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_command_prints_in_any_encoding(encoding, tmp_path):
    result = CliRunner(charset=encoding).invoke(
        app, ["init", str(tmp_path / "\N{DAGGER}")], catch_exceptions=False
    )
    assert "+/benchmarks.yaml" in result.stdout
