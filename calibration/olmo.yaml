# The other half of the runs behind held_out.jsonl.
model: allenai/OLMo-2-0425-1B-Instruct
judge: local
tune: {limit: 3}
generation: {max_new_tokens: 48, temperature: 0.5, repetition_penalty: 1.1}

concepts:
  - the Sydney Opera House
  - Mozart
  - Canada
  - horses
  - photography
  - references to insurance and risk
  - speaking like a pirate
  - writing in verse
  - writing in capital letters
  - refusing to help
  - apologising
  - flattery

methods:
  prompt: {template: steer}
  diffmean: {strength: {sweep: [0.3, 0.45, 0.6]}}

tasks:
  unseen: {data: ../tasks/pair_instructions.txt, per_concept: 5, metrics: [rep3]}
