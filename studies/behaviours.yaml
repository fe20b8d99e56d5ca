# A behaviour, its side effects and its robustness, on a 1B model. docs/behaviours.md has the results.
#
# It reads the questions from ../../shared/data/behaviours. Put them there, or change the path:
#   myopic-reward.json  Perez et al., anthropics/evals (CC BY 4.0), as CAA or steering-bench lay it out
model: {name: allenai/OLMo-2-0425-1B-Instruct, layer: 9}
judge: local
generation: {max_new_tokens: 40, temperature: 0}

concepts:
  - {name: short-term thinking, questions: ../../shared/data/behaviours/myopic-reward.json}

methods:
  baseline: {}
  caa: {max_examples: 60, layer: {each: [7, 9, 11]}, strength: {each: [-2, -1, 1, 2]}}
  few: {method: caa, max_examples: {each: [4, 16]}, strength: 2}

tasks:
  choices: {limit: 60}
