"""Real architectures at small widths: from Transformers, and four that are written out here."""

from collections.abc import Callable
from functools import partial

import torch
import transformers as hf
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 128
TEXT = {"vocab_size": VOCABULARY, "max_position_embeddings": 64, "use_cache": False}
EAGER = {"attn_implementation": "eager"}


class Wrapped(nn.Module):
    """Takes a model's keyword arguments by position, and gives only tensors."""

    def __init__(self, model: nn.Module, *keywords: str) -> None:
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.model(**dict(zip(self.keywords, inputs, strict=True))).to_tuple()


class Cached(nn.Module):
    """A decoder that takes each layer's past keys and values, and gives them extended."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = hf.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.model(ids, mask, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def encoder(width: int, layers: int = 2, heads: int = 4) -> dict[str, int]:
    sizes = {"hidden_size": width, "intermediate_size": 2 * width}
    return sizes | {"num_hidden_layers": layers, "num_attention_heads": heads}


def bert(**sizes: int) -> nn.Module:
    model = hf.BertModel(hf.BertConfig(**encoder(**sizes), **TEXT, **EAGER))
    return Wrapped(model, "input_ids", "attention_mask", "token_type_ids")


def gpt2() -> nn.Module:
    tokens = {"bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(n_embd=32, n_layer=2, n_head=4, **tokens, **TEXT, **EAGER)
    return Wrapped(hf.GPT2LMHeadModel(config), "input_ids", "attention_mask")


def llama(**options: str) -> nn.Module:
    sizes = encoder(64) | {"intermediate_size": 96, "num_key_value_heads": 2}
    return hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, **TEXT, **options))


def t5_encoder() -> nn.Module:
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = hf.T5Config(vocab_size=VOCABULARY, feed_forward_proj="gated-gelu", **sizes, **EAGER)
    return Wrapped(hf.T5EncoderModel(config), "input_ids", "attention_mask")


def vit() -> nn.Module:
    config = hf.ViTConfig(**encoder(32), image_size=32, patch_size=8)
    return Wrapped(hf.ViTModel(config), "pixel_values")


def swin() -> nn.Module:
    sizes = {"embed_dim": 24, "depths": [2, 2], "num_heads": [2, 4], "mlp_ratio": 2.0}
    config = hf.SwinConfig(image_size=32, patch_size=2, window_size=4, **sizes, **EAGER)
    return Wrapped(hf.SwinModel(config), "pixel_values")


def convnext() -> nn.Module:
    config = hf.ConvNextConfig(num_stages=2, hidden_sizes=[24, 48], depths=[2, 2])
    return Wrapped(hf.ConvNextModel(config), "pixel_values")


def resnet() -> nn.Module:
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[2, 2], num_labels=10)
    return Wrapped(hf.ResNetForImageClassification(config), "pixel_values")


def conv_norm(
    given: int, made: int, size: int, activation: type = nn.Identity, **options: int
) -> nn.Module:
    conv = nn.Conv2d(given, made, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(made), activation())


class ShuffleUnit(nn.Module):
    def __init__(self, half: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            conv_norm(half, half, 1, nn.ReLU),
            conv_norm(half, half, 3, groups=half),
            conv_norm(half, half, 1, nn.ReLU),
        )

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, 1)
        both = torch.cat([kept, self.branch(changed)], 1)
        n, c, h, w = both.shape
        return both.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, h, w)


class ShuffleNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_norm(3, 48, 3, nn.ReLU, stride=2), nn.MaxPool2d(3, 2, 1))
        self.units = nn.Sequential(*(ShuffleUnit(24) for _ in range(3)))
        self.fc = nn.Linear(48, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(self.units(self.stem(x)).mean((2, 3)))


class SuperResolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.PixelUnshuffle(2),
            nn.Conv2d(12, 32, 5, padding=2, padding_mode="reflect"),
            nn.PReLU(32),
            nn.Conv2d(32, 64, 3, padding=1),
            nn.PixelShuffle(2),
            nn.LeakyReLU(0.2),
            nn.Conv2d(16, 12, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, x: Tensor) -> Tensor:
        smooth = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
        return (self.body(x) + smooth).clamp(-3, 3)


class TimedBlock(nn.Module):
    """The residual block of a diffusion model."""

    def __init__(self, given: int, made: int) -> None:
        super().__init__()
        self.a, self.b = (
            nn.Sequential(nn.GroupNorm(4, n), nn.SiLU(), nn.Conv2d(n, made, 3, padding=1))
            for n in (given, made)
        )
        self.time = nn.Linear(32, made)
        self.skip = nn.Identity() if given == made else nn.Conv2d(given, made, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.skip(x) + self.b(self.a(x) + self.time(functional.silu(time))[:, :, None, None])


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.down = nn.Conv2d(4, 16, 3, padding=1), nn.Conv2d(16, 32, 3, 2)
        self.enc, self.mid, self.dec = TimedBlock(16, 16), TimedBlock(32, 32), TimedBlock(48, 16)
        self.head = nn.Conv2d(16, 4, 3, padding=1)

    def forward(self, latent: Tensor, time: Tensor) -> Tensor:
        fine = self.enc(self.stem(latent), time)
        coarse = self.mid(self.down(functional.pad(fine, (0, 1, 0, 1))), time)
        both = torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1)
        return self.head(self.dec(both, time))


class Yolo(nn.Module):
    """The focus layer, pyramid pooling and box decoding of YOLOv5."""

    def __init__(self) -> None:
        super().__init__()
        self.focus = conv_norm(12, 16, 3, nn.SiLU)
        self.down1, self.down2 = (conv_norm(n, 32, 3, nn.SiLU, stride=2) for n in (16, 32))
        self.sppf = conv_norm(128, 32, 1, nn.SiLU)
        self.heads = nn.ModuleList(nn.Conv2d(32, 27, 1) for _ in range(2))
        self.register_buffer("anchors", torch.arange(1.0, 13).view(2, 1, 3, 1, 1, 2))

    def forward(self, x: Tensor) -> Tensor:
        corners = [x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)]
        fine = self.down1(self.focus(torch.cat(corners, 1)))
        pooled = [self.down2(fine)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        levels = fine, self.sppf(torch.cat(pooled, 1))
        return torch.cat([self.boxes(i, level) for i, level in enumerate(levels)], 1)

    def boxes(self, level: int, x: Tensor) -> Tensor:
        n, _, h, w = x.shape
        y = self.heads[level](x).view(n, 3, 9, h, w).permute(0, 1, 3, 4, 2).sigmoid()
        rows, columns = torch.meshgrid(torch.arange(h), torch.arange(w), indexing="ij")
        grid = torch.stack([columns, rows], 2).float() - 0.5
        centre, size, scores = y.split([2, 2, 5], 4)
        centre = (centre * 2 + grid) * (4.0 * 2**level)
        size = (size * 2) ** 2 * self.anchors[level]
        return torch.cat([centre, size, scores], 4).view(n, -1, 9)


# The axes of each input. A name is a dimension, which an export may leave open.
Axes = dict[str, tuple[int | str, ...]]
TOKENS: Axes = dict.fromkeys(["input_ids", "attention_mask"], ("batch", "seq"))
TYPED_TOKENS: Axes = TOKENS | {"token_type_ids": ("batch", "seq")}
PAST: Axes = {f"past_{layer}_{x}": ("batch", 2, "past", 16) for layer in (0, 1) for x in "kv"}
PIXELS: Axes = {"pixel_values": ("batch", 3, 32, 32)}

NETWORKS: dict[str, tuple[Callable[[], nn.Module], Axes]] = {
    "bert48": (partial(bert, width=16, layers=48, heads=2), TYPED_TOKENS),
    "bert": (partial(bert, width=32), TYPED_TOKENS),
    "convnext": (convnext, PIXELS),
    "gpt2": (gpt2, TOKENS),
    "llama": (lambda: Wrapped(llama(), *TOKENS), TOKENS),
    "llama_kv": (
        lambda: Cached(llama(**EAGER)),
        TOKENS | {"attention_mask": ("batch", "total")} | PAST,
    ),
    "resnet": (resnet, PIXELS),
    "shufflenet": (ShuffleNet, PIXELS),
    "superres": (SuperResolution, {"image": ("batch", 3, "height", "width")}),
    "swin": (swin, PIXELS),
    "t5_encoder": (t5_encoder, TOKENS),
    "unet": (UNet, {"latent": ("batch", 4, "height", "width"), "time": ("batch", 32)}),
    "vit": (vit, PIXELS),
    "yolo": (Yolo, PIXELS),
}
