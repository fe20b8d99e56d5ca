import gguf
import pytest
import torch
from typer.testing import CliRunner

from harness.cli import app
from harness.config.models import ModelSpec
from harness.errors import SteerboardError
from harness.methods.vector import Vector
from harness.methods.vector.writing import WRITERS, vectors_of
from harness.model.edits import edited
from harness.model.loading import load_model
from harness.records import Concept
from harness.runner.reopen import open_row
from harness.steering import Add, Clamp, Edit, Positions, Steering

SEA, TOKENS = Concept("the sea"), torch.tensor([[5, 60, 700, 80, 9, 100]])
U, V = torch.nn.functional.normalize(
    torch.randn(2, 1, 32, generator=torch.Generator().manual_seed(0)), dim=-1
)
ALL, NOT_FIRST = set(WRITERS), Positions(first=False)


@pytest.fixture(scope="module")
def model(short_model):
    return load_model(ModelSpec(name=str(short_model), dtype="float32", device="cpu"))


def read(model, file, concept=SEA, **options):
    part = Vector(file=file, **{"unit": "file"} | options)
    return part.steer(model, concept, part.fit(model, concept))


def logits(model, steering):
    with edited(model.blocks, [steering.edits], [4]):
        return model.module(TOKENS).logits


def export(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)])


def control_vector(file, architecture="controlvector", **tensors):
    writer = gguf.GGUFWriter(file, architecture)
    for name, tensor in tensors.items():
        writer.add_tensor(name.replace("_", "."), tensor.numpy())
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file):
        step()
    writer.close()
    return file


@pytest.mark.parametrize(
    ("edits", "formats"),
    [
        ([Edit(2, Add(U), (-7,))], ALL),
        ([Edit(-1, Add(3 * U), (2,)), Edit(1, Add(V), (4,)), Edit(3, Add(V), (5,))], ALL),
        ([Edit(0, Add(U), (7,))], {".safetensors", ".pt"}),
        ([Edit(1, Add(U), (7,), module="mlp")], {".safetensors", ".pt"}),
        ([Edit(1, Clamp(2 * U), (14,)), Edit(2, Add(V), (3,))], {".safetensors", ".pt"}),
        ([Edit(1, Clamp(U), (7,), NOT_FIRST)], {".safetensors"}),
        ([Edit(1, Clamp(torch.cat([U, (U + V)])), (7, 2))], {".safetensors"}),
        ([Edit(1, Add(U), (7,), NOT_FIRST)], {".safetensors"}),
        (
            [Edit(1, Add(U), (7,), Positions(prompt=False)), Edit(2, Add(V), (3,), Positions(every=2))],
            {".safetensors"},
        ),
    ],
)
def test_a_format_gives_the_same_steering_back_or_refuses(model, tmp_path, edits, formats):
    steering = Steering(edits=tuple(edits))
    for suffix, write in WRITERS.items():
        if suffix in formats:
            (file := tmp_path / f"v{suffix}").write_bytes(write(vectors_of(steering, model), model, {}))
            for concept in (SEA, Concept("the sea", goal="suppress")):
                found = logits(model, read(model, file, concept))
                torch.testing.assert_close(found, logits(model, steering), atol=1e-4, rtol=1e-4)
        else:
            with pytest.raises(SteerboardError):
                write(vectors_of(steering, model), model, {})


@pytest.mark.parametrize(
    ("steering", "words"),
    [
        (Steering(), "changes nothing"),
        (Steering(system="Say sea.", edits=(Edit(1, Add(U)),)), "a prompt"),
        (Steering(adapter=print), "weights"),
        (Steering(program=print), "code"),
        (Steering(edits=(Edit(1, type("Gated", (Add,), {})(U)),)), "more than add or clamp"),
        (Steering(edits=(Edit(1, Add(U), positions=Positions(ends=2)),)), "choice of tokens"),
    ],
)
def test_what_no_format_can_hold(model, steering, words):
    with pytest.raises(SteerboardError, match=words):
        vectors_of(steering, model)


def test_an_exported_row_answers_as_the_tuned_one_did(study):
    methods = {
        "diffmean": {"layer": 2, "strength": {"sweep": [2.0, 0.7]}},
        "../clamped": {"method": "diffmean"},
    }
    methods["../clamped"] |= {"mode": "clamp", "strength": 1}
    study.run(methods=methods)
    assert export(study.out, "diffmean").exit_code == export(study.out, "diffmean").exit_code == 0
    refused = export(study.out, "../clamped", study.folder / "a.safetensors", study.folder / "a.gguf")
    assert refused.exit_code == 1 and "every token" in refused.output and not list(study.folder.glob("a.*"))
    assert "No .gguf file" in export(study.out, "../clamped").output
    assert "--force" in export(study.out, "diffmean", study.folder / "v.pt").output
    assert torch.equal(torch.load(study.folder / "v.pt"), study.vector)

    files = {file.name: {"method": "vector", "file": str(file)} for file in (study.out / "exports").iterdir()}
    assert len(files) == 4
    run = study.run(methods=methods | files | {"vector": {"file": "v.pt"}}).run
    answers = {name: [s.answer for s in run.samples if s.method == name] for name in methods | files}
    for name in files:
        assert answers[name] == answers["diffmean" if name.startswith("diffmean") else "../clamped"]
    assert {trial.method for trial in run.trials} == {
        "diffmean",
        "vector",
    }  # a bare tensor states no strength
    with open_row(study.out, "diffmean.gguf") as (_, fitter, recipe):
        assert fitter.variant(recipe).steering.settings["layer"] == 2


def test_options_override_a_control_vector(model, tmp_path):
    file = control_vector(
        tmp_path / "c.gguf", direction_1=2 * U[0], direction_2=0 * U[0], direction_3=3 * V[0]
    )
    assert read(model, file, strength=0.5).settings["absolute_strength"] == pytest.approx([1, 1.5])
    [edit] = read(model, file, layer=-1, strength=9, unit="absolute", mode="clamp").edits
    assert (edit.layer, edit.strength, type(edit.change), edit.positions) == (3, (9,), Clamp, NOT_FIRST)
    torch.testing.assert_close(edit.change.vectors, V)
    with pytest.raises(SteerboardError, match=r"no vector for layer 2, only for \[1, 3\]"):
        read(model, file, layer=2)
    assert read(model, control_vector(tmp_path / "d.gguf", direction_1=U[0]), layer=2).edits[0].layer == 2


def test_axbench_weights_have_a_row_for_each_concept(model, tmp_path):
    torch.save(torch.nn.Parameter(torch.cat([U, V]).bfloat16()), file := tmp_path / "DiffMean_weight.pt")
    assert Vector(file=file).pinned_to() is None and Vector(file=file, row=1).pinned_to()
    for options in ({"concept": Concept("b", axbench_id=1)}, {"row": 1}):
        [edit] = read(model, file, unit="absolute", **options).edits
        torch.testing.assert_close(edit.change.vectors, V, atol=5e-3, rtol=0)
    for concept, words in [(SEA, "give the `row` of 'the sea'"), (Concept("c", axbench_id=2), "no row 2")]:
        with pytest.raises(SteerboardError, match=words):
            read(model, file, concept)


HOOK = {"steering_vector": U[0], "action": "add"}


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("m.gguf", lambda file: control_vector(file, "llama", direction_1=U[0]), "not a control vector"),
        ("m.gguf", lambda file: control_vector(file, other=U[0]), "'other' is not"),
        ("m.gguf", lambda file: control_vector(file, direction_9=U[0]), "no layer 9"),
        ("m.gguf", lambda file: file.write_bytes(b"GGUF\3\0"), "damaged"),
        ("s.csv", lambda file: file.write_text("loader,action"), "the method `sae`"),
        ("s.pt", lambda file: torch.save({"embed_tokens": HOOK}, file), "whole output of a block"),
        ("s.pt", lambda file: torch.save({"layers.1": HOOK | {"head_index": 0}}, file), "whole output"),
        ("s.pt", lambda file: torch.save({"layers.1": HOOK | {"bias": U[0]}}, file), "with no bias"),
        (
            "s.pt",
            lambda file: torch.save({"layers.1": HOOK | {"bias": Concept("code")}}, file),
            "plain tensors",
        ),
        ("s.pt", lambda file: torch.save(U, file), "states no strength"),
    ],
)
def test_unusable_files(model, tmp_path, name, write, words):
    write(tmp_path / name)
    with pytest.raises(SteerboardError, match=words):
        read(model, tmp_path / name)
