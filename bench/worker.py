"""Runs one side of a comparison in a process of its own, so that its time and peak memory are its own."""

import json
import resource
import subprocess
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from time import perf_counter

from bench.cases import Case


def measure(function, case, folder, *arguments):
    """What bench.`function` returns, with the `wall` seconds and peak `gigabytes`, of the GPU if any."""
    job = json.dumps([function, asdict(case), str(folder), arguments])
    start = perf_counter()
    done = subprocess.run([sys.executable, "-m", "bench.worker", job], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{function} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1]) | {"wall": perf_counter() - start}


def _work(function, case, folder, arguments):
    module, name = function.split(".")
    result = getattr(import_module(f"bench.{module}"), name)(Case(**case), Path(folder), *arguments)
    import torch

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if torch.cuda.is_initialized():
        peak = torch.cuda.max_memory_allocated()
    return result | {"gigabytes": peak / 1e9}


if __name__ == "__main__":
    print(json.dumps(_work(*json.loads(sys.argv[1]))))
