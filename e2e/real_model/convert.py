"""Downloads a model of SmolLM2's family, and writes it as an 8-bit GGUF file for llama.cpp.

convert.py MODEL FILE
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (It teaches NumPy to read bfloat16.)
from huggingface_hub import snapshot_download
from safetensors import safe_open


def describe_model(writer: Any, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokenizer(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])


def interleaved(weights: Any, heads: int) -> Any:
    """Rotary embeddings pair a head's rows. The checkpoint pairs its two halves, and llama.cpp pairs neighbours."""
    rows, columns = weights.shape
    halves = weights.reshape(heads, 2, -1, columns)
    return halves.transpose(0, 2, 1, 3).reshape(rows, columns)


def add_weights(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    with safe_open(folder / "model.safetensors", framework="numpy") as checkpoint:
        for name in checkpoint.keys():  # noqa: SIM118  (It is no dictionary.)
            weights = checkpoint.get_tensor(name).astype("float32")
            part = name.split(".")[-2]
            if part in heads:
                weights = interleaved(weights, heads[part])
            new_name = names.get_name(name, try_suffixes=[".weight"])
            if weights.ndim == 1:
                writer.add_tensor(new_name, weights)
            else:
                writer.add_tensor(new_name, gguf.quantize(weights, eight_bits), raw_dtype=eight_bits)


def main(model: str, target: Path) -> None:
    folder = Path(snapshot_download(model, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    unfinished = target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    describe_model(writer, config)
    describe_tokenizer(writer, folder, config)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(target)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
