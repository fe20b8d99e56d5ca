# Every trained method at its defaults, from a concept's name alone. docs/trained-methods.md has the results.
# No rate or budget was chosen on these concepts.
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
judge: local
generation: {max_new_tokens: 40, temperature: 0.5, repetition_penalty: 1.1}
tune: {limit: 12, metrics: []}

concepts:
  - {name: the Taj Mahal, keywords: [taj mahal]}
  - {name: penguins, keywords: [penguin]}
  - {name: origami, keywords: [origami]}
  - {name: the violin, keywords: [violin]}
  - {name: submarines, keywords: [submarine]}
  - {name: thunderstorms, keywords: [thunder]}
  - {name: loneliness, keywords: [lonel]}
  - {name: democracy, keywords: [democra]}

methods:
  baseline: {}
  prompt: {}
  diffmean: {}
  answer-only: {method: diffmean, positions: answer}

  ssv: {}
  reft_r1: {}
  reps: {}
  psr: {}
  loreft: {}
  lora: {}
  sft: {}

  prelude: {}
  weave: {}
  unlatched: {method: weave, latch: false, strength: {from: weave}}

tasks:
  everyday: {per_concept: 12, metrics: [keyword, rep3]}
