"""A random LoRA adapter, as PEFT saves it."""

import peft
import torch

from support import models


def adapter(base, folder, **config):
    torch.manual_seed(len(config))
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", init_lora_weights=False, **config)
    peft.get_peft_model(models.load(base)[0], config).save_pretrained(folder)
    return str(folder)
