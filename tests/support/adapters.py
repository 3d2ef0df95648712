"""Makes random LoRA adapters, as PEFT saves them."""

import peft
import torch

from support import models


def adapter(base, folder, **lora_options):
    """Save an adapter for the model in `base` to `folder`, and return the folder as a string."""
    torch.manual_seed(len(lora_options))
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", init_lora_weights=False, **lora_options)
    model, _ = models.load(base)
    peft.get_peft_model(model, config).save_pretrained(folder)
    return str(folder)
