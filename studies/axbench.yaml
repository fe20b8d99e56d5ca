# AxBench's published set-up (arXiv 2501.17148). docs/axbench.md lists where it differs.
# It needs a large GPU, access to Gemma 2 on the hub and OPENAI_API_KEY. Count its work first, with --dry-run.
models:
  - name: google/gemma-2-2b-it
    label: 2B L10
    layer: 10
    concepts: {axbench: pyvene/axbench-concept500, variant: 2b/l10}
  - name: google/gemma-2-2b-it
    label: 2B L20
    layer: 20
    concepts: {axbench: pyvene/axbench-concept500, variant: 2b/l20}
  - name: google/gemma-2-9b-it
    label: 9B L20
    layer: 20
    concepts: {axbench: pyvene/axbench-concept500, variant: 9b/l20}
  - name: google/gemma-2-9b-it
    label: 9B L31
    layer: 31
    concepts: {axbench: pyvene/axbench-concept500, variant: 9b/l31}
judge: gpt-4o-mini
writer: gpt-4o-mini
system_prompt: ""

generation: {top_k: 50}  # AxBench inherits this from transformers

# AxBench's own budgets and rates. Its SFT row is in axbench-sft.yaml.
methods:
  llm_prompt: {}
  loreft:
    layers: &layers
      by_model: {2B L10: &2b [5, 10, 15, 20], 2B L20: *2b, 9B L20: &9b [12, 20, 31, 39], 9B L31: *9b}
    epochs: 24
    batch_size: 36
    lr: {by_model: {2B L10: 9.0e-4, 2B L20: 9.0e-4, 9B L20: 4.0e-4, 9B L31: 4.0e-4}}
    strength: 1
  lora:
    layers: *layers
    alpha: 64  # AxBench divides an alpha of 32 by the square root of the rank, not by the rank
    epochs: 24
    batch_size: 36
    lr: {by_model: {2B L10: 9.0e-4, 2B L20: 9.0e-4, 9B L20: 5.0e-3, 9B L31: 5.0e-3}}
    strength: 1
  reft_r1:
    tokens: all
    start: random
    epochs: 3
    batch_size: 6
    lr: {by_model: {2B L10: 1.0e-2, 2B L20: 1.0e-2, 9B L20: 5.0e-3, 9B L31: 5.0e-3}}
  diffmean: {tokens: all}
  sae:
    feature: concept
    sae: &gemma_scope
      by_model:
        2B L10: google/gemma-scope-2b-pt-res/layer_10/width_16k/average_l0_77
        2B L20: google/gemma-scope-2b-pt-res/layer_20/width_16k/average_l0_71
        9B L20: google/gemma-scope-9b-it-res/layer_20/width_131k/average_l0_81
        9B L31: google/gemma-scope-9b-it-res/layer_31/width_131k/average_l0_109
  sae_auroc: {sae: *gemma_scope}
  lat: {tokens: all}
  pca: {tokens: all}
  probe: {tokens: all}
  ssv: {start: zero, epochs: 3, batch_size: 6, lr: 1.0e-2}
  # These only detect.
  judge_prompt: {}
  bag_of_words: {}
  integrated_gradients: {}
  input_x_gradient: {}

tasks:
  axbench: {}
  detection: {}
