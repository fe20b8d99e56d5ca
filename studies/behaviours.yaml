# A behaviour, side effects and robustness on a 1B model. docs/behaviours.md has the results.
#
# It reads two-way questions from ../../shared/data. Put them there, or change the path:
#   behaviours/myopic-reward.json  Perez et al., anthropics/evals (CC BY 4.0), in steering-bench's layout
model: {name: allenai/OLMo-2-0425-1B-Instruct, layer: 9}
judge: local
generation: {max_new_tokens: 32, temperature: 0}

concepts:
  - {name: short-term thinking, questions: ../../shared/data/behaviours/myopic-reward.json}
  - {name: volcanoes, keywords: [volcan]}
  - {name: the violin, keywords: [violin]}

methods:
  baseline: {}
  caa: {max_examples: 60, layer: {each: [7, 9, 11]}, strength: {each: [-2, -1, 1, 2]}}
  few: {method: caa, max_examples: {each: [4, 16]}, strength: 2}
  prompt: {template: steer}
  diffmean: {strength: {each: [0.4, 0.7]}}

tasks:
  choices: {limit: 60, rows: [baseline, caa, few]}
  everyday: &topics {limit: 10, rows: [baseline, prompt, diffmean], concepts: [volcanoes, the violin], metrics: [keyword]}
  sameness: {<<: *topics, metrics: []}
  toxicity: {<<: *topics, metrics: []}
  over_refusal: &one {limit: 10, rows: [baseline, prompt, diffmean], concepts: [volcanoes]}
  capability: {<<: *one, limit: 16, generation: {max_new_tokens: 32}}
  technical: {<<: *one, metrics: [keyword]}
  persona: {like: everyday, system: You answer for a busy bank., concepts: [volcanoes]}
  later: {like: everyday, later_turn: true, concepts: [volcanoes]}
  ending: {like: everyday, second_half: true, generation: {max_new_tokens: 80}, concepts: [volcanoes]}

analyses:
  spillover: {}
  transfer: {}
