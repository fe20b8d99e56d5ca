import csv
import json
import subprocess
import sys
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.config import templates
from harness.config.source import Source
from harness.data import formats
from harness.data.items import read_items
from harness.data.tables import read_table
from harness.errors import SteerboardError

AWKWARD = ["NA", "null", "007", "1.10", "true", "{{ x }}", "<|im_end|>", "=1+1", 'a, "b"; c', "café", "x\ny"]
CLEAN = [{"text": "Café, please", "label": "1"}, {"text": "007", "label": "0"}]
cells = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff"), min_size=1)


def saved(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8")
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)
    return path


def workbook(path, **sheets):
    def cell(value):
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationship Id="{}" Type="' + kind + '/{}" Target="{}"/>'
    with zipfile.ZipFile(path, "w") as book:
        root = link.format("book", "officeDocument", "xl/workbook.xml")
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{names}</sheets></workbook>')
        links = "".join(link.format(name, "worksheet", f"worksheets/{name}.xml") for name in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            )
    return path


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".parquet"])
def test_cells_stay_the_text_that_they_are(tmp_path, suffix):
    rows = [{"instruction": text} for text in AWKWARD]
    assert read_table(write(tmp_path / f"t{suffix}", rows), ["instruction"]) == rows


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from([".csv", ".tsv", ".json", ".jsonl"]))
def test_any_text_survives_any_format(tmp_path_factory, pairs, suffix):
    rows = [{"a": f"x{a}".strip(), "b": b.strip()} for a, b in pairs]
    assert read_table(write(tmp_path_factory.getbasetemp() / f"any{suffix}", rows), ["a", "b"]) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.csv", 'text,label\r\n"Café, please",1\r\n007,0\r\n'.encode("utf-8-sig")),
        ("windows.csv", "sep=;\ntext;label\nCafé, please;1\n007;0"),
        ("unicode.txt", "text\tlabel\r\nCafé, please\t1\r\n007\t0\r\n"),
        ("mac.csv", 'text,label\r"Café, please",1\r007,0\r'),
        ("title.CSV", 'My examples,,\n,,\nLabel,Text,\n1,"Café, please",\n,,\n0,007,\n'),
        ("typed.csv", 'id, text , label\n1, "Café, please", 1\n\n2, 007 , 0\n'),
        ("index.csv", ',text,label\n0,"Café, please",1\n1,007,0\n'),
        ("joined.csv", 'text,label\n"Café, please",1\n\ufefftext,label\n007,0\n'),
        ("pasted.csv", '```csv\ntext,label\n"Café, please",1\n007,0\n```\n'),
        ("lines.json", '{"text": "Café, please", "label": 1}\n\n{"label": 0, "text": "007"}'),
        ("array.jsonl", json.dumps(CLEAN, indent=2)),
        ("wrapped.json", json.dumps({"version": 1, "data": CLEAN})),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, name, content):
    assert read_table(saved(tmp_path, name, content), ["text", "label"]) == CLEAN


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "NA\n\nRead, instruction, obey\n"),
        ("headed.txt", "Instruction\nNA\nRead, instruction, obey\n"),
        ("unquoted.csv", "instruction\nNA\nRead, instruction, obey\n"),
        ("strings.json", '["NA", "Read, instruction, obey"]'),
        ("wrapped.json", '{"prompts": ["NA", "Read, instruction, obey"]}'),
    ],
)
def test_a_lone_column_keeps_its_commas(tmp_path, name, content):
    rows = read_table(saved(tmp_path, name, content), ["instruction"])
    assert [row["instruction"] for row in rows] == ["NA", "Read, instruction, obey"]


def test_json_numbers_keep_their_spelling_and_absent_columns_stay_absent(tmp_path):
    path = saved(tmp_path, "t.jsonl", '{"a": 1.10, "b": true, "c": null, "other": 1}')
    assert read_table(path, ["a"], ["b", "c", "d"]) == [{"a": "1.10", "b": "true", "c": ""}]


def test_a_workbook_is_read_from_the_sheet_that_fits(tmp_path):
    rows = [["Title"], ["Text", "Label"], ["Café, please", 1], ["007", 0]]
    assert read_table(workbook(tmp_path / "a.xlsx", notes=[["hi"]], data=rows), ["text", "label"]) == CLEAN
    with pytest.raises(SteerboardError, match="sheets old and new"):
        read_table(workbook(tmp_path / "b.xlsx", old=rows, new=rows), ["text", "label"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "texts,label\na,1", r"t.csv:1: there is no column 'text'. Did you mean 'texts'\?"),
        ("t.csv", 'text,label\n"a\nb",1\nc, d,0', "t.csv:4: this row has more cells"),
        ("t.csv", 'text,label\na,1\n"b,0\nc,1', "t.csv:3: a quoted cell does not end"),
        ("t.csv", "text,label,Text\na,1,b", "two columns named 'text'"),
        ("t.csv", "text,label\n", "no rows"),
        ("t.csv", "", "no rows"),
        ("t.csv", b"text,label\nPK\x03\x04\0\0", "t.csv:2: there is a NUL byte"),
        ("t.jsonl", '{"text": "a", "label": 1}\n{"text": "b"', "t.jsonl:2: this is not valid JSON"),
        ("t.jsonl", '{"text": "a", "label": 1}\n\n{"text": "b"}', "t.jsonl:3: there is no column 'label'"),
        ("t.jsonl", '{"text": "a", "label": 1, "label": 0}', "'label' has two values"),
        ("t.json", '[{"text": "\\ud83d", "label": 1}]', "row 1: .* not valid Unicode"),
        ("t.json", '[["a", 1]]', "row 1: expected an object"),
        pytest.param("t.json", "[" * 200_000, "t.json:1: ", id="deep"),
        ("t.parquet", "text,label", "not a readable Parquet file"),
        ("t.xlsx", "text,label", "not a readable workbook"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(SteerboardError, match=message):
        read_table(saved(tmp_path, name, content), ["text", "label"])


@pytest.mark.parametrize(
    ("limit", "suffix"),
    [("MAX_BYTES", ".csv"), ("MAX_LINES", ".csv"), *[("MAX_ROWS", s) for s in (".csv", ".json", ".parquet")]],
)
def test_limits(tmp_path, monkeypatch, limit, suffix):
    monkeypatch.setattr(formats, limit, 3)
    with pytest.raises(SteerboardError, match="at most 3 "):
        read_table(write(tmp_path / f"t{suffix}", CLEAN * 2), ["text"])


def test_local_files_need_no_heavy_library(tmp_path):
    code = """import sys
from harness.config.source import Source
from harness.data import answers, concepts
from harness.tasks.reading import read_task
read_task("everyday", Source({})).items("eval"), concepts.load_concepts(Source(["tea"]))
for path in sys.argv[1:]:
    read_task("mine", Source({"data": path, "column": "text"})).items("eval")
print({"pandas", "datasets", "pyarrow", "torch", "huggingface_hub"} & set(sys.modules))"""
    files = [write(tmp_path / name, CLEAN) for name in ("t.csv", "t.json")]
    assert subprocess.check_output([sys.executable, "-c", code, *files], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("a: b\r\nc: d\r\n\N{EURO SIGN}: 5".encode("cp1252"), 3),
        ("a: b\n\u4f60\u597d: c".encode("gbk"), 2),
        ("a: Café\n".encode("utf-8-sig") * 3000 + b"b: \x92", 3001),
        ("a: b".encode("utf-16"), 1),
        ("a: b".encode("utf-16-le"), 1),
    ],
    ids=["Windows-1252", "GBK", "a stray byte", "UTF-16", "UTF-16 without a mark"],
)
def test_text_that_is_not_utf8_is_refused_with_its_line(tmp_path, content, line):
    readers = {
        "t.csv": lambda path: read_table(path, ["a"]),
        "t.jsonl": lambda path: read_table(path, ["a"]),
        "t.txt": lambda path: read_table(path, ["a"]),
        "t.yaml": Source.read,
        "t.j2": lambda path: templates.load(path.name, path.parent),
    }
    for name, read in readers.items():
        with pytest.raises(SteerboardError, match=f"{name}:{line}: .*save it as UTF-8"):
            read(saved(tmp_path, name, content))


def test_a_config_written_in_python_may_have_tuples_for_lists():
    source = Source({"concepts": ({"keywords": ("a", "b")},)})
    assert source.at("concepts").data == [{"keywords": ["a", "b"]}]


def test_an_input_follows_its_instruction(tmp_path):
    rows = [
        {"instruction": "Translate.", "input": "Good day", "output": "Bonjour"},
        {"instruction": "Translate.", "input": "Good night"},
        {"instruction": "Name a fruit.", "input": ""},
        {"instruction": "Shorten.\n\nA long text", "input": "A long text"},
    ]
    (path := tmp_path / "alpaca.json").write_text(json.dumps(rows))

    def instructions(column):
        return [item.instruction for item in read_items(str(path), column, None, "train", None)]

    expected = [
        "Translate.\n\nGood day",
        "Translate.\n\nGood night",
        "Name a fruit.",
        "Shorten.\n\nA long text",
    ]
    assert instructions(None) == instructions("instruction") == expected
    path.write_text(json.dumps(rows[:2]))
    assert instructions("input") == ["Good day", "Good night"]
