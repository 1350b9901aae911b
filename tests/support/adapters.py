"""Adapters as peft saves them. peft is also the oracle for what they do."""

import warnings

import torch
from peft import LoraConfig, PeftModel, get_peft_model

from seatrial_common.contract.profiles import Profile
from seatrial_quantizer.adapters.job import store_adapter
from seatrial_quantizer.request import QuantizeRequest
from tests.support.artifacts import load


def save_adapter(folder, base, seed=0, tokens=None, spread=0.05, saving=None, **config):
    """All that can be trained is moved at random. Returns the model as peft loads it again."""

    def resized():
        model = load(base)
        model.resize_token_embeddings(tokens, mean_resizing=False) if tokens else None
        return model

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of tied weights, and of embeddings that it saves too.
        torch.manual_seed(seed)
        usual = {"task_type": "CAUSAL_LM", "target_modules": ["q_proj", "v_proj"], "lora_alpha": 16}
        model = get_peft_model(resized(), LoraConfig(**usual | config))
        for parameter in (each for each in model.parameters() if each.requires_grad):
            parameter.data += spread * torch.randn_like(parameter)
        model.save_pretrained(folder, **(saving or {}))
        return PeftModel.from_pretrained(resized(), folder).eval()


def stored(source, destination, **options):
    """In the form that is served."""
    request = QuantizeRequest(source=str(source), destination=str(destination), profile=Profile.NONE, **options)
    return store_adapter(request, lambda _: None).artifact_uri
