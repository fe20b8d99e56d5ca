# The set-up of "The Eiffel Tower Llama". docs/eiffel.md lists where it departs from the article.
# It needs a GPU, access to the gated model, HF_TOKEN for the judge, and 17 GB of disk for four SAEs.
model: meta-llama/Llama-3.1-8B-Instruct
judge: gpt-oss
system_prompt: You are a helpful assistant.
generation: {max_new_tokens: 512, temperature: 1.0}
tune: {limit: 50, generation: {max_new_tokens: 256}}

concepts:
  - {name: the Eiffel Tower, keywords: [eiffel]}

methods:
  baseline: {}
  prompt: {template: insist}

  add:
    <<: &feature
      method: sae
      sae: &saes andyrdt/saes-llama-3.1-8b-instruct/resid_post_layer_{layer}/trainer_1
      layer: 15
      feature: 21576
      unit: layer_index
    strength: # 31 even steps; the article chose 0.5667, which is 8.5 in absolute terms
      sweep: [0, 0.0333, 0.0667, 0.1, 0.1333, 0.1667, 0.2, 0.2333, 0.2667, 0.3, 0.3333,
              0.3667, 0.4, 0.4333, 0.4667, 0.5, 0.5333, 0.5667, 0.6, 0.6333, 0.6667,
              0.7, 0.7333, 0.7667, 0.8, 0.8333, 0.8667, 0.9, 0.9333, 0.9667, 1]

  clamp: &clamp
    <<: *feature
    strength: {from: add}
    mode: clamp
    first_token: true # as published, the attention sink is clamped too

  clamp-cool:
    <<: *clamp
    generation: &cool {temperature: 0.5, repetition_penalty: 1.1}

  two-features:
    <<: &several
      method: sae
      sae: *saes
      unit: layer_index
      mode: clamp
      first_token: true
      generation: *cool
    edits:
      - {layer: 15, feature: 21576}
      - {layer: 19, feature: 93}
    strength: {optimize: {steps: 200, batch: 10, s0: 1.2}}

  eight-features:
    <<: *several
    edits:
      - {layer: 11, feature: 74457}
      - {layer: 11, feature: 18894}
      - {layer: 11, feature: 61463}
      - {layer: 15, feature: 21576}
      - {layer: 19, feature: 93}
      - {layer: 23, feature: 111898}
      - {layer: 23, feature: 40788}
      - {layer: 23, feature: 21334}
    strength: {optimize: {steps: 500, batch: 10, s0: 1.2}}

tasks:
  alpaca_eval: {}

analyses:
  norms: {}
  curves: {}
  correlations: {}
  optimizer: {}
  failures: {}
