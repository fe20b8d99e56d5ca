import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import sys
from contextlib import closing

import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from tiny import SMOL

import harness
from harness.cli import app
from harness.errors import SteerboardError
from harness.model import loading
from harness.store import FILE, FORMAT, Store, open_store

BROKEN = """
import torch
from harness import Direction, Edit, Method, Steering, method

@method("bad_fit")
class BadFit(Direction):
    def direction(self, model, concept):
        return 1 / 0

@method("bad_edit")
class BadEdit(Method):
    def steer(self, model, concept, weights):
        return Steering(edits=(Edit(1, lambda hidden, site: hidden[:, 99]),))

@method("overflow")
class Overflow(Method):
    def steer(self, model, concept, weights):
        return Steering(edits=(Edit(1, lambda hidden, site: hidden * torch.inf),))
"""


def in_child(work):
    """The exit code of `work` in a fork, which starts in an instant since torch is already imported."""

    def child():
        torch.set_num_threads(1)  # the parent's thread pool does not survive a fork
        work()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    return process.exitcode


def results_of(run):
    scores = [value for sample in run.samples for value in sample.scores.values()]
    return [(s.method, s.instruction, s.answer) for s in run.samples], run.notes, scores


def test_a_failing_method_fails_its_own_row(project, capsys):
    (project.folder / "broken.py").write_text(BROKEN)
    methods = {"bad_fit": {}, "bad_edit": {}, "overflow": {}, "random": {"strength": {"from": "bad_fit"}}}
    file = project.write(plugins=["broken.py"], methods=methods | project.config["methods"])
    assert app(["run", str(file)], standalone_mode=False) == 1
    run = harness.load(project.out).run
    assert {sample.method for sample in run.samples} == {"baseline", "diffmean"}
    assert {failure.split(":")[0] for failure in run.failures} == set(methods)
    assert "ZeroDivisionError: division by zero (broken.py:8)" in " ".join(capsys.readouterr().out.split())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_killed_at_twenty_random_moments_ends_as_an_unbroken_one(project, tiny_folder, monkeypatch):
    """A moment is a write: of a fit, a tuning answer, an eval answer, a score or a report."""
    model = loading.load_model(loading.ModelSpec(name=str(tiny_folder), dtype="float32"))
    monkeypatch.setattr(loading, "load_model", lambda *_: model)
    project.config["methods"] = {"baseline": {}, "random": {}, "diffmean": {"mode": "clamp"}}
    writes, fuse = multiprocessing.Value("i", 0, lock=False), [0]

    def fused(write):
        def wrapper(*arguments):
            fuse[0] -= 1
            if fuse[0] == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            writes.value += 1
            return write(*arguments)

        return wrapper

    monkeypatch.setattr(Store, "put", fused(Store.put))
    monkeypatch.setattr(os, "replace", fused(os.replace))
    expected, total = project.run(project.folder / "unbroken"), writes.value
    writes.value = 0
    moments = sorted([*random.Random(0).sample(range(1, total - 10), 18), total - 5, total - 2])
    for moment in moments:
        fuse[0] = max(1, moment - writes.value)
        assert in_child(project.run) == -signal.SIGKILL
    fuse[0] = 0
    answers, notes, scores = results_of(project.run())
    assert (answers, notes, pytest.approx(scores, abs=1e-4)) == results_of(expected)
    assert writes.value <= total + 12  # only the report's files are written twice


@pytest.fixture
def ctrl_c_enabled():
    """A shell starts a background job with Ctrl-C ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_ctrl_c_says_how_to_resume(project, monkeypatch, capsys, ctrl_c_enabled):
    put = Store.put

    def interrupted(store, key, value):
        put(store, key, value)
        if "length" in value:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(Store, "put", interrupted)
        app(["run", str(project.write())])
    assert "same command again" in capsys.readouterr().err
    project.run()
    assert project.generated == 5


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_full_disk_is_a_message_and_loses_nothing(project):
    project.run(methods={"baseline": {}})

    def run_without_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
        with pytest.raises(SteerboardError, match="What was finished is kept"):
            project.run()
        sys.exit(7)

    assert in_child(run_without_room) == 7
    assert len(project.run().samples) == 6
    assert project.generated <= 3


def test_two_runs_cannot_share_a_folder(project):
    with open_store(project.out), pytest.raises(SteerboardError, match="another run is using"):
        project.run()


def test_other_files_in_the_folder_are_safe(project):
    project.out.mkdir(parents=True)
    (project.out / "report.html").write_text("mine")
    with pytest.raises(SteerboardError, match="did not write"):
        project.run()
    (project.out / "report.html").rename(project.out / "notes.html")
    project.run()
    assert (project.out / "notes.html").read_text() == "mine"


def test_a_newer_store_is_refused(project):
    project.out.mkdir(parents=True)
    with closing(sqlite3.connect(project.out / FILE)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(SteerboardError, match="Upgrade Steerboard"):
        project.run()


def test_a_gated_model_gives_the_next_step(project, monkeypatch):
    def refuse(*_, **__):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(loading, "hf_hub_download", refuse)
    with pytest.raises(SteerboardError, match=r"accept its licence.*hf auth login"):
        project.run(model=SMOL)


def test_a_models_own_code_needs_consent(project):
    folder = project.folder / "custom"
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}')
    (folder / "code.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    with pytest.raises(SteerboardError, match="trust_remote_code: true"):
        project.run(model="custom")
    assert not (folder / "ran").exists()
