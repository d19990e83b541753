"""Published architectures with random weights, so that nothing is downloaded."""

from collections import OrderedDict
from typing import Any

import timm
import torch
import torchvision
import transformers


def first_output(model: Any) -> Any:
    """`model`, with a tensor for its result."""
    model.register_forward_hook(lambda _model, _inputs, outputs: outputs[0])
    # pnnx turns the names of modules into Python, so they cannot be numbers.
    return torch.nn.Sequential(OrderedDict(model=model))


def calibrate(model: Any, x: torch.Tensor) -> None:
    """Gives each BatchNorm the statistics of `x`. Without them MobileNetV2's activations fade to 1e-9, or 0 in f16."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            module.train()
    model(x)
    model.eval()


def build(name: str, batch: int) -> tuple[Any, torch.Tensor]:
    """A network in f32, and an input for it."""
    torch.manual_seed(0)
    if name == "BERT-base":
        bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
        return first_output(bert).eval(), torch.randint(1000, 10000, (batch, 128))
    if name == "Whisper-base encoder":
        sizes = {"encoder_layers": 6, "encoder_attention_heads": 8, "decoder_attention_heads": 8}
        whisper = transformers.WhisperModel(transformers.WhisperConfig(d_model=512, encoder_ffn_dim=2048, **sizes))
        return first_output(whisper.encoder).eval(), torch.randn(batch, 80, 3000)
    model = {
        "ResNet-18": torchvision.models.resnet18,
        "ResNet-50": torchvision.models.resnet50,
        "MobileNetV2": torchvision.models.mobilenet_v2,
        # By default its blocks are scaled by 1e-6, which would hide any fault in them.
        "ConvNeXt-T": lambda: timm.create_model("convnext_tiny", ls_init_value=0.5),
        "ViT-B/16": lambda: timm.create_model("vit_base_patch16_224"),
    }[name]().eval()
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
        calibrate(model, torch.randn(4, 3, 224, 224))
    return model, torch.randn(batch, 3, 224, 224)
