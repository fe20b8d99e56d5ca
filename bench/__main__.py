"""Steerboard's speed as a ratio to its peers, measured in the same run. See docs/performance.md."""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from bench.cases import CASES
from bench.worker import measure
from harness.config.source import Source
from harness.tasks.reading import read_task

LOCAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "alpaca_eval.json"
SMALL_BATCH = 32  # so few rows are best run at once
LOADING_SECONDS = 5  # kernels that were compiled before load well within this


def rate(result, clock="seconds"):
    return result["tokens"] / result[clock]


def show(name, ours, peer_name, peer, extra=""):
    sides = f"{rate(ours):6.1f} tokens/s, {ours['gigabytes']:.1f} GB | {peer_name} {rate(peer):.1f} tokens/s"
    memory = f", {peer['gigabytes']:.1f} GB" if "gigabytes" in peer else ""
    print(f"{name:<10} {rate(ours) / rate(peer):5.2f}x | {sides}{memory}{extra}", flush=True)


def generation(name, case, folder, llama, openvino, compiled):
    size = case.instructions * case.strengths
    if size > SMALL_BATCH:
        size = min(size, measure("peers.best_batch_size", case, folder)["size"])
    ours, peer = measure("whole.run", case, folder), measure("peers.generate", case, folder, size)
    clock = "wall" if case.via == "command" else "whole"
    whole = f"whole {case.via} {rate(ours, clock) / rate(peer, clock):.2f}x"
    whole += f" ({ours[clock]:.1f} s, {peer[clock]:.1f} s)"
    show(
        name, ours, "generate", peer, f", batch {size} | {whole} | tokens {ours['tokens']}, {peer['tokens']}"
    )
    if compiled:
        peer = measure("peers.generate", case, folder, size, True)
        show(name, ours, "compiled generate", peer, f", after a first call of {peer['compiling']:.0f} s")
        show(name, measure("whole.second_run", case, folder), "compiled generate", peer, " | our second run")
    if name != "headline":
        return
    limit = measure("ours.ceiling", case, folder)
    del limit["gigabytes"]
    show(name, ours, "linear layers alone", limit, f", {limit['gflops']:.0f} GFLOP/s")
    steps = round(ours["tokens"] / case.instructions / case.strengths)
    if openvino:
        peer = measure("genai.continuous_batching", case, folder, *openvino, steps)
        del peer["gigabytes"]
        show(name, ours, "OpenVINO GenAI", peer)
    if llama:
        peer = measure("llama.batched_bench", case, folder, llama, steps)
        del peer["gigabytes"]
        show(name, ours, "llama.cpp", peer)


def surprise(name, case, folder):
    ours, peer = measure("ours.surprise", case, folder), measure("peers.surprise", case, folder)
    whole = f"with the self-check {rate(ours, 'whole') / rate(peer):.2f}x"
    show(name, ours, "forward", peer, f" | {whole} | mean surprise {ours['mean']:.4f}, {peer['mean']:.4f}")


def sweep(name, case, folder):
    ours = measure("whole.run", case, folder)
    show(name, ours | {"seconds": ours["whole"]}, "one-prompt loop", measure("peers.loop", case, folder))


def startup(name, case, folder):
    def steerboard(*words, flags=()):
        start = perf_counter()
        done = subprocess.run(
            [sys.executable, *flags, "-m", "harness", *words], capture_output=True, check=True
        )
        return perf_counter() - start, done.stderr

    run = ("run", folder / "config.yaml", "--out", folder / "out")
    steerboard(*run)
    asked, stored = (min(steerboard(*words)[0] for _ in range(3)) for words in (["--help"], run))
    imports = steerboard(*run, flags=["-X", "importtime"])[1].split()
    torch = "imports torch" if b"torch" in imports else "without torch"
    print(f"{name:<10} --help {asked:.2f} s | a stored run {stored:.2f} s, {torch}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--llama", help="the path of llama.cpp's llama-batched-bench")
    parser.add_argument(
        "--openvino",
        nargs=2,
        metavar=("PYTHON", "FOLDER"),
        help="a Python that has openvino-genai, and the model as exported for it",
    )
    parser.add_argument(
        "--data", default=LOCAL_DATA if LOCAL_DATA.exists() else None, help="alpaca_eval.json"
    )
    parser.add_argument("--compiled", action="store_true", help="also compile the peer, on a GPU")
    parser.add_argument("--via", choices=["api", "command"], help="instead of each case's own")
    parser.add_argument("--model", help="likewise")
    for option in ("--instructions", "--strengths", "--new-tokens"):
        parser.add_argument(option, type=int, help="likewise")
    options = vars(parser.parse_args())
    names, data = options.pop("cases"), options.pop("data")
    peers = {key: options.pop(key) for key in ("llama", "openvino", "compiled")}
    if unknown := set(names) - CASES.keys():
        parser.error(f"no case {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    items = read_task("alpaca_eval", Source({"data": str(data)} if data else {})).items("eval")
    for name in names or CASES:
        case = replace(CASES[name], **{key: value for key, value in options.items() if value})
        with TemporaryDirectory() as temporary:
            if case.shape and not options["model"]:
                case = replace(case, model=str(Path(temporary, "model")))
                subprocess.run([sys.executable, "-m", "bench.shaped", case.shape, case.model], check=True)
            file = Path(temporary, "instructions.jsonl")
            lines = (json.dumps({"instruction": item.instruction}) for item in items[: case.instructions])
            file.write_text("\n".join(lines))
            file.with_name("config.yaml").write_text(json.dumps(case.config(file)))
            others = {"surprise": surprise, "sweep": sweep, "startup": startup}
            compare = others.get(name, partial(generation, **peers))
            if (seconds := measure("ours.compiling", case, file.parent)["seconds"]) > LOADING_SECONDS:
                print(f"{name:<10} compiled in {seconds:.0f} s, which is not counted below", flush=True)
            compare(name, case, file.parent)


if __name__ == "__main__":
    main()
