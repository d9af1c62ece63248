"""Loads Transformers' models from a folder, without running its code or its pickles."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from macgrid.spec.errors import MacgridError

HOST_MODULES = ("*rotary*",)
"""These multiply positions by frequencies, which their authors keep in float32 at any precision of the model."""

_CAUSE_CHARACTERS = 400

# Eager attention also overrides a configuration that names a kernel to download.
_OPTIONS: dict[str, Any] = {"trust_remote_code": False, "dtype": torch.float32, "attn_implementation": "eager"}


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Transformers raises anything, at any length, and warns of much that does not concern a user of ours."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (MacgridError, MemoryError):
        raise
    except Exception as error:
        raise MacgridError(f"cannot {doing}: {_cause(error)}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def _cause(error: Exception) -> str:
    """The error's first sentences, whole and on one line. Its lines may break anywhere."""
    if "custom code" in str(error):
        return "it needs code of its own, which is never run"
    cause, *sentences = re.split(r"(?<=[.!?]) (?=[A-Z])", " ".join(str(error).split()))
    for sentence in sentences:
        if len(cause) + len(sentence) > _CAUSE_CHARACTERS:
            break
        cause += f" {sentence}"
    return cause or type(error).__name__


class _NotCausal(MacgridError):
    def __init__(self, model_type: str) -> None:
        super().__init__(
            f"this {model_type} model is no causal language model; run it whole with --chip edge, "
            "or inside macgrid.study.offload"
        )


def load_config(folder: Path) -> Any:
    """Refuses any model but a causal language model."""
    with explained("load the model"):
        # Some other kinds need a further library even for their configuration, and installing it would not help.
        fields, _ = transformers.PretrainedConfig.get_config_dict(folder, local_files_only=True)
        model_type = fields.get("model_type")
        if model_type in CONFIG_MAPPING_NAMES and model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            raise _NotCausal(model_type)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        kinds = config.architectures or ["ForCausalLM"]
        known = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
        if not known or re.search("(MaskedLM|Classification|QuestionAnswering|(?<!Head)Model)$", kinds[0]):
            raise _NotCausal(config.model_type)
    return config


def is_causal(folder: Path) -> bool:
    try:
        load_config(folder)
    except _NotCausal:
        return False
    return True


def load_model(folder: Path, *, weights: bool) -> Any:
    """In float32. Without weights, it is on the meta device and takes no memory."""
    if weights:
        return load_weights(AutoModelForCausalLM, folder, load_config(folder))
    config = _language_config(folder)
    with explained("load the model"):
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") in ("dynamic", "longrope"):  # These would replace their buffers, and change no shape.
            rope["rope_type"] = "default"
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(config, **_OPTIONS).eval()


def _language_config(folder: Path) -> Any:
    """Of the model itself, or of the language model inside one that also takes images or sound."""
    try:
        return load_config(folder)
    except _NotCausal:
        fields, _ = transformers.PretrainedConfig.get_config_dict(folder, local_files_only=True)
        inner = fields.get("text_config") or {}
        if fields.get("is_encoder_decoder") or inner.get("model_type") not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            raise
    with explained("load the model"):
        return AutoConfig.for_model(**inner)


def load_weights(kind: Any, folder: Path, config: Any) -> Any:
    """`kind` is the class of the model."""
    with explained("load the model"):
        if getattr(config, "quantization_config", None):
            raise MacgridError("this model's weights are already quantised; use the original, and choose --arithmetic")
        if (folder / "adapter_config.json").exists():  # Its weights may be a pickle.
            raise MacgridError(f"{folder} holds an adapter; merge it into the model, and save that")
        named = getattr(config, "transformers_weights", None) or "model.safetensors"
        if ".safetensors" not in named or not any(folder.glob("*.safetensors")):
            raise MacgridError(f"{folder} has no safetensors weights, and pickled ones are never loaded")
        model, found = kind.from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            use_kernels=False,
            local_files_only=True,
            output_loading_info=True,
            **_OPTIONS,
        )
    if missing := sorted(found["missing_keys"]):
        raise MacgridError(f"the checkpoint lacks {len(missing)} of the model's tensors, such as {missing[0]}")
    return model.eval()


def load_tokenizer(folder: Path) -> Any:
    with explained("load the tokenizer"):
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def most_positions(model: Any) -> int:
    """0 if it has no limit. Scaled rotary embeddings reach further than the model was first trained."""
    config = model.config.get_text_config()
    most = max(0, getattr(config, "max_position_embeddings", None) or 0)
    rope = getattr(config, "rope_parameters", None) or {}
    trained = rope.get("original_max_position_embeddings") or most
    return max(most, int(trained * (rope.get("factor") or 1)))


def check_length(model: Any, prompt_tokens: int, tokens: int, *, cached: bool = False) -> None:
    """If the prompt is `cached` already, each of the tokens takes a position."""
    most = most_positions(model)
    if 0 < most < prompt_tokens + tokens - (not cached):
        raise MacgridError(
            f"{prompt_tokens:,} tokens of prompt and {tokens:,} new ones exceed this model's {most:,} positions"
            if not cached
            else f"a context of {prompt_tokens:,} tokens and {tokens:,} more exceed this model's {most:,} positions"
        )
