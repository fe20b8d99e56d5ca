# Every method on AxBench's real concepts, with short texts so that it runs on a CPU.
#
# It reads two public data sets from ../../shared/data. Put them there, or change the two paths:
#   axbench-concept10/  the folder axbench/concept10/prod_2b_l20_v1 of github.com/stanfordnlp/axbench
#   alpaca_eval.json    from huggingface.co/datasets/tatsu-lab/alpaca_eval; without `data` it is downloaded
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, layer: 14}
judge: local
writer: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
concepts: {axbench: ../../shared/data/axbench-concept10, limit: 8, max_words: 32}
tune: {metrics: []}

methods:
  baseline: {}
  prompt: {}
  llm_prompt: {max_tokens: 64}
  diffmean: {}
  pca: {}
  lat: {}
  probe: {}
  sae: {}
  sae_auroc: {}
  # At their default budgets. AxBench's own are for 72 long examples on Gemma, and barely move this model.
  ssv: {}
  reft_r1: {}
  reps: {}
  psr: {}
  loreft: {}
  lora: {}
  sft: {}
  # These only detect.
  judge_prompt: {}
  bag_of_words: {}
  input_x_gradient: {}
  integrated_gradients: {steps: 2}

tasks:
  axbench:
    data: ../../shared/data/alpaca_eval.json
    generation: {max_new_tokens: 40, temperature: 0.5, repetition_penalty: 1.1}
    per_concept: 10
    strength_grid: null   # a staircase, in place of the 14 factors
    metrics: [rep3]
  detection: {threshold_examples: 6}
