"""A whole matrix on a GPU, against the same one on the CPU."""

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_a_matrix_gives_the_answers_of_the_cpu_and_names_the_gpu(project):
    methods = {name: {"strength": 1} for name in ("diffmean", "pca", "probe", "random")}
    project.config |= {"methods": methods | {"baseline": {}}, "generation": {"max_new_tokens": 12}}
    cpu, gpu, stored = (
        project.run(project.folder / device, model=project.config["model"] | {"device": device})
        for device in ("cpu", "auto", "auto")
    )
    assert project.generated == 0 and not gpu.failures
    assert [sample.answer for sample in gpu.samples] == [sample.answer for sample in cpu.samples]
    named = [torch.cuda.get_device_name() in run.provenance["hardware"] for run in (cpu, gpu, stored)]
    assert named == [False, True, True]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_trained_method_fits_and_steers(project, dtype):
    methods = {name: {"epochs": 1, "strength": 1} for name in ("ssv", "reft_r1", "reps", "psr", "weave")}
    methods |= {name: {"epochs": 1, "strength": 1} for name in ("loreft", "lora", "sft")}
    run = project.run(model=project.config["model"] | {"dtype": dtype}, methods=methods)
    assert not run.failures and {sample.method for sample in run.samples} == methods.keys()
