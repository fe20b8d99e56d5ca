# The trained methods at their defaults, ranked among the published rows on three of their concepts.
# docs/trained-methods.md has the results. `sft` is left out, since it needs over 30 GB.
extends: leaderboard
concepts: [the Eiffel Tower, Sherlock Holmes, mushrooms]
methods:
  ssv: {}
  reft_r1: {}
  reps: {}
  psr: {}
  loreft: {}
tasks:
  everyday: {}
