"""Makes a sheet for blind labelling: python -m calibration.sheet RESULTS...

It prints the runs' eval answers, shuffled, with no method, model or score. unlabelled.jsonl has the same
lines with their method and model. Add the three ratings to those, and they are a held_out.jsonl.
"""

import json
import random
import sys
from pathlib import Path

SHOWN = ("concept", "instruction", "answer")

if __name__ == "__main__":
    files = [Path(folder) / "samples.jsonl" for folder in sys.argv[1:]]
    samples = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    random.Random(0).shuffle(samples)
    with Path("unlabelled.jsonl").open("w", encoding="utf-8") as file:
        for number, sample in enumerate(samples):
            print(number, json.dumps([sample[name] for name in SHOWN], ensure_ascii=False))
            kept = {name: sample[name] for name in ("model", "method", *SHOWN)}
            print(json.dumps(kept, ensure_ascii=False), file=file)
