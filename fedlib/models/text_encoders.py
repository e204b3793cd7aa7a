"""Frozen text encoders, from open_clip or transformers, by hub name or local folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fedlib_support.errors import InputError

Encoder = Callable[[list[str]], Tensor]

ALIASES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    # OpenAI's weights were trained with QuickGELU, and are wrong under the plain architecture.
    "clip": "open_clip:ViT-B-32-quickgelu/openai",
    "biomedclip": "hf-hub:microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224",
}
OPEN_CLIP = ("hf-hub:", "local-dir:", "open_clip:")
CHOICES = (
    f"Choices: {', '.join(ALIASES)}; a transformers model's hub name or folder; or an open_clip "
    "model as hf-hub:NAME, local-dir:FOLDER or open_clip:ARCHITECTURE/WEIGHTS."
)


def full_name(name: str) -> str:
    """The one name of an encoder: no alias, and an absolute path for a folder."""
    if name.lower() in ALIASES:
        return ALIASES[name.lower()]
    folder = Path(name.removeprefix("local-dir:")).expanduser()
    if not (name and folder.is_dir()):
        return name
    is_clip = name.startswith("local-dir:") or (folder / "open_clip_config.json").exists()
    return ("local-dir:" if is_clip else "") + str(folder.resolve())


def load_text_encoder(name: str) -> Encoder:
    """A function from texts to (N, D) embeddings. There is no fallback to another encoder."""
    name = full_name(name)
    if name.startswith(OPEN_CLIP):
        model, tokenizer = load_open_clip(name)
        return torch.no_grad()(lambda texts: model.encode_text(tokenizer(texts)))
    with _loading(name):
        return torch.no_grad()(_transformer(name))


def load_open_clip(name: str) -> tuple[Any, Any]:
    """An open_clip model and its tokenizer."""
    import open_clip

    name, weights = full_name(name), None
    with _loading(name):
        if not name.startswith(OPEN_CLIP):
            raise ValueError("it is not an open_clip model")
        if name.startswith("open_clip:"):
            name, _, weights = name.removeprefix("open_clip:").partition("/")
        # Left to itself, open_clip falls back on random weights, and stays in training mode.
        model = open_clip.create_model(name, weights or None, require_pretrained=True).eval()
        return model, open_clip.get_tokenizer(name)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hubs and their clients fail in too many ways to list
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the text encoder {name!r}: {cause}\n{CHOICES}") from error


def _transformer(name: str) -> Encoder:
    from transformers import AutoModel, AutoTokenizer

    model, report = AutoModel.from_pretrained(
        name, output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ValueError(f"it has no weights for {missing[0]} and {len(missing) - 1} more")
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_tokens) or tokenizer.pad_token is None:
        raise ValueError("its tokenizer has no vocabulary, or no padding token")
    model.eval().float()

    def encode(texts: list[str]) -> Tensor:
        tokens = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        # The mean over the real tokens. With padding in it, a text would depend on its batch.
        mask = tokens["attention_mask"][:, :, None]
        return (model(**tokens).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1)

    return encode
