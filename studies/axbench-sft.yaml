# AxBench's SFT row, which it ran only on Gemma-2-2B and the first 20 concepts. The rest is in axbench.yaml.
# Each concept stores a copy of the model, about 5 GB.
models:
  - name: google/gemma-2-2b-it
    label: 2B L10
    layer: 10
    concepts: {axbench: pyvene/axbench-concept500, variant: 2b/l10, limit: 20}
  - name: google/gemma-2-2b-it
    label: 2B L20
    layer: 20
    concepts: {axbench: pyvene/axbench-concept500, variant: 2b/l20, limit: 20}
judge: gpt-4o-mini
writer: gpt-4o-mini
system_prompt: ""
generation: {top_k: 50}

methods:
  llm_prompt: {}
  sft: {epochs: 8, batch_size: 72, lr: 4.0e-5, strength: 1}

tasks:
  axbench: {}
