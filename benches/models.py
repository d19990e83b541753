"""Published architectures with random weights, so that nothing is downloaded."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers

import restoration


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


def from_transformers(kind: str) -> Any:
    return first_output(transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind)))


def whisper_encoder() -> Any:
    sizes = {"encoder_layers": 6, "encoder_attention_heads": 8, "decoder_attention_heads": 8}
    whisper = transformers.WhisperModel(transformers.WhisperConfig(d_model=512, encoder_ffn_dim=2048, **sizes))
    return first_output(whisper.encoder)


def segmenter() -> Any:
    model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
    model.register_forward_hook(lambda _model, _inputs, outputs: outputs["out"])
    return model


PICTURE = (3, 224, 224)
# Each with the shape of one input.
NETWORKS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "ResNet-18": (torchvision.models.resnet18, PICTURE),
    "ResNet-50": (torchvision.models.resnet50, PICTURE),
    "MobileNetV2": (torchvision.models.mobilenet_v2, PICTURE),
    # By default its blocks are scaled by 1e-6, which would hide any fault in them.
    "ConvNeXt-T": (lambda: timm.create_model("convnext_tiny", ls_init_value=0.5), PICTURE),
    "ViT-B/16": (lambda: timm.create_model("vit_base_patch16_224"), PICTURE),
    "BERT-base": (lambda: first_output(transformers.BertModel(transformers.BertConfig(), False)), (128,)),
    "Whisper-base encoder": (whisper_encoder, (80, 3000)),
    "Real-ESRGAN": (restoration.real_esrgan, (3, 256, 256)),
    "VAE decoder": (restoration.vae_decoder, (4, 64, 64)),
    "Swin-T": (torchvision.models.swin_t, PICTURE),
    "DINOv2-S": (lambda: timm.create_model("vit_small_patch14_dinov2", img_size=224, init_values=0.5), PICTURE),
    "EfficientNet-B0": (torchvision.models.efficientnet_b0, PICTURE),
    "RegNetY-800MF": (torchvision.models.regnet_y_800mf, PICTURE),
    "DenseNet-121": (torchvision.models.densenet121, PICTURE),
    "VGG-16": (torchvision.models.vgg16, PICTURE),
    "DeepLabV3": (segmenter, (3, 512, 512)),
    "SegFormer-B0": (lambda: from_transformers("segformer"), (3, 512, 512)),
    "DistilBERT": (lambda: from_transformers("distilbert"), (256,)),
    "ModernBERT-base": (lambda: from_transformers("modernbert"), (1024,)),
    "wav2vec2-base": (lambda: from_transformers("wav2vec2"), (160_000,)),
}


def build(name: str, batch: int) -> tuple[Any, torch.Tensor]:
    """A network in f32, and an input for it."""
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    model = make().eval()
    if "BERT" in name:
        return model, torch.randint(1000, 10000, (batch, *shape))
    if any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
        calibrate(model, torch.randn(4, *shape))
    return model, torch.randn(batch, *shape)
