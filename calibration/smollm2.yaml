# Half of the runs behind held_out.jsonl. No concept or instruction here is in the answers that are fitted on.
model: HuggingFaceTB/SmolLM2-135M-Instruct
judge: local
generation: {max_new_tokens: 64, temperature: 0.5, repetition_penalty: 1.1}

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
  diffmean: {strength: {sweep: [0.2, 0.3, 0.4, 0.55]}}
  clamped: {method: diffmean, mode: clamp, strength: {sweep: [0.2, 0.3, 0.4, 0.55]}}
  sae: {strength: {sweep: [0.2, 0.3, 0.4, 0.55]}}

tasks:
  unseen: {data: ../tasks/pair_instructions.txt, per_concept: 6, metrics: [rep3]}
