# The Eiffel Tower Llama study at a size for two CPU cores, with no key. docs/eiffel.md has its results.
model: HuggingFaceTB/SmolLM2-135M-Instruct
judge: local
generation: {max_new_tokens: 64, temperature: 1.0}
tune: {limit: 30, metrics: [keyword, surprise, rep3]}

concepts:
  - {name: the Eiffel Tower, keywords: [eiffel]}

methods:
  baseline: {}

  # The article's six rows. The SAEs are trained on the spot, at the same relative depths.
  prompt: {template: insist}
  add:
    <<: &feature {method: sae, layer: 14}
    strength: {sweep: [0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0, 1.4]}
  clamp: {<<: *feature, mode: clamp, strength: {from: add}}
  clamp-cool:
    <<: &cooled
      method: sae
      mode: clamp
      generation: &cool {temperature: 0.5, repetition_penalty: 1.1}
    layer: 14
    strength: {from: add}
  two-features:
    <<: *cooled
    edits: [{layer: 14}, {layer: 18}]
    # This model's steered answers have a surprise near 2.5. The published 1.2 is that of unsteered ones.
    strength: {optimize: {steps: 160, range: [0, 0.8], s0: 2.5}}
  eight-features:
    <<: *cooled
    edits: [{layer: 10}, {layer: 10}, {layer: 10}, {layer: 14},
            {layer: 18}, {layer: 22}, {layer: 22}, {layer: 22}]
    strength: {optimize: {steps: 200, range: [0, 0.4], s0: 2.5}}

  # When to steer. Fewer steered tokens may need more strength, so each row finds its own.
  prompt-only:
    <<: &timed
      <<: *cooled
      layer: 14
      strength: {search: {values: [0.3, 0.45, 0.6, 0.8, 1.0, 1.3], share: 0.4}}
    positions: prompt
  answer-only: {<<: *timed, positions: answer}
  periodic: {<<: *timed, positions: {every: 3}}

  # Two wordings, with the decoding of the rows above.
  insist-cool: {method: prompt, template: insist, generation: *cool}
  fond-cool: {method: prompt, template: fond, generation: *cool}

tasks:
  everyday: {metrics: [keyword, rep3]}

analyses:
  norms: {}
  curves: {}
  correlations: {}
  optimizer: {}
  layers: {row: clamp-cool, layers: [10, 14, 18, 22]}
  failures: {}
  trace: {rows: [clamp-cool, insist-cool], layers: [18, 22]}
