import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "harness"
# Each part may import only those before it.
ORDER = """
    errors progress records digests registry steering config data model store engine cluster judges stats
    tuning methods tasks runner analyses report api interop catalog conformance cli __main__
""".split()  # noqa: SIM905


def parts_imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            names = (f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names)
            yield from (name.split(".")[1] for name in names if name.startswith("harness."))


def files_of(part):
    return [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]


@pytest.mark.parametrize("part", ORDER)
def test_imports_run_one_way(part):
    allowed = ORDER[: ORDER.index(part) + 1]
    found = [(file.name, other) for file in files_of(part) for other in parts_imported(file)]
    assert files_of(part) and [(name, other) for name, other in found if other not in allowed] == []


def test_every_file_has_its_place():
    placed = {file for part in (*ORDER, "__init__", "starter") for file in files_of(part)}
    assert set(PACKAGE.rglob("*.py")) == placed
