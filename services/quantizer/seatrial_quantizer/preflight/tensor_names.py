"""Takes what wrappers have added off a tensor's name. Importing this loads no torch."""

import re

WRAPPER = re.compile(
    r"(?<![^.])(_orig_mod|_orig_module|_fsdp_wrapped_module|_checkpoint_wrapped_module|base_layer)\."
    r"|^(module\.|_forward_module\.|base_model\.model\.|pretrained_model\.)"
)
"""What torch.compile, DDP, FSDP, DeepSpeed, Lightning, peft and TRL add to a name."""
_TOWER = (
    (re.compile(r"^(model\.)?language_model\.(?=lm_head\.)"), ""),
    (re.compile(r"^(model\.)?(language|text)_model\.(model\.)?"), "model."),
)
"""Where transformers 4 and 5 keep a multimodal model's text tower."""


def plain_name(name: str) -> str:
    while WRAPPER.search(name):
        name = WRAPPER.sub("", name)
    for prefix, replacement in _TOWER:
        name = prefix.sub(replacement, name)
    return name
