"""Slow and obvious versions of what the engine does, which share no code with it."""

from contextlib import contextmanager
from functools import partial

import torch
from tiny import tiny_module

from harness.config.decoding import Decoding
from harness.engine.request import Request
from harness.model.blocks import find_blocks, find_part
from harness.steering import Add, Clamp, Edit, Memory, Positions, Site

VOCABULARY = 300
POSITIONS = [
    Positions(),
    Positions(answer=False),
    Positions(prompt=False),
    Positions(first=False),
    Positions(every=3),
    Positions(answer=False, ends=2),
]
NO_GROUPS = {"num_key_value_heads": None, "head_dim": None, "intermediate_size": None}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
SHARED_KEYS = {
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 6,
    "global_head_dim": 8,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": VOCABULARY,
}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
ARCHITECTURES = [
    ("llama", {}, "fast"),
    ("qwen2", {}, "fast"),
    ("qwen3", {}, "fast"),
    ("gemma2", {"sliding_window": 6, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0}, "fast"),
    ("gemma3_text", {"sliding_window": 6}, "fast"),
    ("mixtral", {"sliding_window": 6, **EXPERTS}, "fast"),
    ("olmo2", {}, "fast"),
    ("cohere", {}, "fast"),  # a norm that only looks like the others, and scaled logits
    ("gpt2", NO_GROUPS, "fast"),
    ("gpt_oss", {"sliding_window": 6, **EXPERTS}, "fast"),  # attention sinks
    ("gemma4_text", SHARED_KEYS, "fast"),
    ("qwen3_5_text", LINEAR_ATTENTION, "fast"),
    ("mamba", NO_GROUPS, "fast"),  # no attention
    ("bloom", NO_GROUPS, "batched"),  # its own attention, and blocks that return tuples
]
# One of each way of mixing tokens, on each path.
KINDS = [entry for entry in ARCHITECTURES if entry[0] in ("gpt_oss", "gemma4_text", "qwen3_5_text", "bloom")]


def small(architecture="llama", **changes):
    return tiny_module(architecture, vocab_size=VOCABULARY, **changes)


def direction(seed, width=32, count=1):
    vectors = torch.randn(count, width, generator=torch.Generator().manual_seed(seed))
    return vectors / vectors.norm(dim=1, keepdim=True)


def greedy(tokens=8, **settings):
    return Decoding(max_new_tokens=tokens, temperature=0, **settings)


def by_site(hidden, site):
    """A change that reads all that an edit may read."""
    scale = torch.where(site.in_prompt, 0.3, -0.2) * (site.position % 3)
    return hidden + site.strength * scale[:, None] * direction(9).to(hidden.device)


def mixed_requests(decoding, device="cpu"):
    """Prompts that share prefixes, under edits of every kind."""
    prompts = [(5,), (5, 6, 7, 8), (5, 6, 7, 8, 9, 10, 11), (5, 6, 40, 41, 42, 43, 44, 45, 46, 47, 48)]
    add, clamp = Add(direction(0).to(device)), Clamp(direction(1, count=2).to(device))
    steerings = [
        (),
        (Edit(1, add, (3.0,)),),
        (Edit(1, add, (-6.0,), Positions(prompt=False)),),
        (Edit(0, clamp, (4.0, 2.0)), Edit(3, by_site, (9.0,), Positions(ends=2))),
    ]
    return [Request(prompt, decoding, edits, seed=len(prompt)) for prompt in prompts for edits in steerings]


def remembering(device="cpu"):
    """Edits that read a summary of the prompt and a running value of the answer."""
    probes, vector = direction(4, count=2).to(device), direction(5).to(device)
    memory = Memory(
        layer=1,
        summarize=lambda prompt: (prompt @ probes.T).mean(0).tanh(),
        update=lambda value, hidden: 0.5 * value.flip(1) + (hidden @ probes.T).tanh(),
    )

    def change(hidden, site, value):
        return hidden + site.strength * (value[:, :1] - 2 * value[:, 1:]) * vector

    return (Edit(1, change, (4.0,), memory=memory), Edit(2, change, (-3.0,), module="mlp", memory=memory))


def harder_requests(decoding, device="cpu"):
    """Edits inside blocks and edits with memory, on answers that end at different steps."""
    add = Add(direction(3).to(device))
    steerings = [
        (Edit(1, add, (5.0,), module="heads"), Edit(1, by_site, (9.0,), module="mlp")),
        (Edit(0, by_site, (9.0,), Positions(first=False), "heads"),),
        remembering(device),
        (),
    ]
    prompts = [(5,), (5, 6, 7), (5, 6, 7, 8, 9, 10, 11, 12)]
    pairs = [(prompt, edits) for prompt in prompts for edits in steerings]
    return [
        Request(
            prompt, decoding.model_copy(update={"max_new_tokens": decoding.max_new_tokens - n % 3}), edits
        )
        for n, (prompt, edits) in enumerate(pairs)
    ]


@contextmanager
def plain_hooks(module, edits, prompt_length):
    """Steers one row, token by token, with or without a cache."""
    values = {edit.memory: [] for edit in edits if edit.memory}  # at each position

    def remember(memory, _, __, output):
        hidden, known = (output[0] if isinstance(output, tuple) else output)[0].float(), values[memory]
        if not known:
            known += [memory.summarize(hidden[:prompt_length])[None]] * prompt_length
            hidden = hidden[prompt_length:]
        for state in hidden:
            known.append(memory.update(known[-1], state[None]))

    def hook_for(edit):
        seen = 0

        def hook(_, *passing):
            nonlocal seen
            output = passing[-1]
            hidden = (output[0] if isinstance(output, tuple) else output).clone()
            for state in hidden.view(-1, 1, hidden.shape[-1]):
                position = torch.tensor([seen])
                if edit.positions.select(position, prompt_length):
                    site = Site(position, position < prompt_length, torch.tensor([edit.strength]))
                    value = [values[edit.memory][seen]] if edit.memory else []
                    state.copy_(edit.change(state.float(), site, *value))
                seen += 1
            return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

        return hook

    blocks = find_blocks(module)
    hooks = [blocks[memory.layer].register_forward_hook(partial(remember, memory)) for memory in values]
    for edit in edits:
        part = find_part(blocks, (edit.layer, edit.module))
        register = part.register_forward_pre_hook if edit.module == "heads" else part.register_forward_hook
        hooks.append(register(hook_for(edit)))
    yield
    for hook in hooks:
        hook.remove()


def stock_answer(module, request, stops=()):
    with plain_hooks(module, request.edits, len(request.prompt)):
        ids = torch.tensor([request.prompt])
        output = module.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            use_cache=True,
            logits_to_keep=0,  # or Gemma 4's last blocks would see only the last token
            max_new_tokens=request.decoding.max_new_tokens,
            repetition_penalty=request.decoding.repetition_penalty,
            eos_token_id=list(stops) or [module.config.vocab_size],
        )
    return tuple(token for token in output[0, len(request.prompt) :].tolist() if token not in stops)


@torch.no_grad()
def stock_log_probabilities(module, given):
    with plain_hooks(module, given.edits, len(given.prompt)):
        logits = module(torch.tensor([given.prompt + given.tokens])).logits[0, len(given.prompt) - 1 : -1]
    return logits.float().log_softmax(-1)[range(len(given.tokens)), list(given.tokens)].tolist()


def in_order(results):
    ordered = sorted(results, key=lambda result: result.index)
    assert [result.index for result in ordered] == list(range(len(ordered)))
    return ordered


def answers(backend, requests):
    return [completion.tokens for completion in in_order(backend.generate(requests))]
