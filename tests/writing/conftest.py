"""What the tests of language models share."""

import pytest


@pytest.fixture(scope="session")
def load():
    """Loads a folder in transformers, which must find each weight and no other."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    def load(folder):
        has_tower = hasattr(AutoConfig.from_pretrained(folder), "vision_config")
        kind = AutoModelForImageTextToText if has_tower else AutoModelForCausalLM
        model, report = kind.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
        assert not any(report.values()), report
        return model.requires_grad_(False)

    return load
