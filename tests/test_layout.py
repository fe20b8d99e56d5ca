import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "harness"
# Each part may import only those before it.
ORDER = """
    errors phrases escaping progress records digests registry steering config data model store engine cluster
    judges stats tuning methods tasks runner analyses report extends api interop catalog conformance cli
    __main__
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


def test_no_files_import_each_other_in_a_circle():
    """Imports for annotations and those inside functions count too. A package may import its own files."""
    names = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file
        for file in PACKAGE.rglob("*.py")
    }
    names = {name.removesuffix(".__init__"): file for name, file in names.items()}
    graph = {name: set() for name in names}
    for name, file in names.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                whole = f"{node.module}.{alias.name}"
                graph[name] |= {whole if whole in names else node.module} & names.keys() - {name}
    assert len(list(TopologicalSorter(graph).static_order())) == len(names)


def test_one_name_has_one_meaning():
    classes = [
        node.name
        for file in PACKAGE.rglob("*.py")
        for node in ast.parse(file.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    assert [name for name, count in Counter(classes).items() if count > 1] == []
