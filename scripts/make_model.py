"""Downloads SmolLM2-135M-Instruct and writes it as the GGUF file that llama.cpp reads.

Usage: make_model.py DOWNLOAD_DIR OUTPUT.gguf [--toy]

--toy cuts it down until it talks nonsense, and one core serves it thousands of requests in minutes.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
TOY = {
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 8192,
}


def describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name(MODEL)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], settings: dict[str, Any]) -> None:
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    special = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    kinds = [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_unk_token_id(ids[settings["unk_token"]])
    writer.add_pad_token_id(ids[settings["pad_token"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def read_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """numpy has no bfloat16, which is the upper half of a float32."""
    raw = path.read_bytes()
    data_start = 8 + int.from_bytes(raw[:8], "little")
    entries = json.loads(raw[8:data_start])
    entries.pop("__metadata__", None)
    for name, entry in entries.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, and only BF16 can be converted")
        start, end = entry["data_offsets"]
        halves = np.frombuffer(raw[data_start + start : data_start + end], "<u2")
        yield name, (halves.astype("<u4") << 16).view(np.float32).reshape(entry["shape"])


def cut_vocabulary(model: dict[str, Any], size: int) -> None:
    model["vocab"] = {token: number for token, number in model["vocab"].items() if number < size}
    merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["merges"] = [merge for merge in merges if "".join(merge) in model["vocab"]]


def widths(config: dict[str, Any]) -> list[int]:
    """The lengths that a tensor's sides can have."""
    kv = config["hidden_size"] // config["num_attention_heads"] * config["num_key_value_heads"]
    return [kv, config["hidden_size"], config["intermediate_size"], config["vocab_size"]]


def convert(source: Path, target: Path, is_toy: bool) -> None:
    whole, tokenizer, settings = (json.loads((source / name).read_bytes()) for name in FILES[:3])
    config = whole | TOY if is_toy else whole
    cut_vocabulary(tokenizer["model"], config["vocab_size"])
    kept = dict(zip(widths(whole), widths(config), strict=True))
    writer = gguf.GGUFWriter(target, "llama")
    describe_model(writer, config)
    describe_tokenizer(writer, tokenizer, settings)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in read_tensors(source / "model.safetensors"):
        if ".layers." in name and int(name.split(".")[2]) >= config["num_hidden_layers"]:
            continue
        tensor = tensor[tuple(slice(kept[side]) for side in tensor.shape)].copy()
        if heads := rotary_heads.get(name.split(".")[-2]):
            # The source keeps the halves of each rotary pair apart, and ggml interleaves them.
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        new_name = names.get_name(name, try_suffixes=(".weight",))
        if new_name is None:
            sys.exit(f"{name} has no place in a Llama model")
        writer.add_tensor(new_name, tensor.astype(np.float16) if tensor.ndim > 1 else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[3:] not in ([], ["--toy"]):
        sys.exit(__doc__)
    snapshot_download(MODEL, local_dir=sys.argv[1], allow_patterns=FILES)
    convert(Path(sys.argv[1]), Path(sys.argv[2]), "--toy" in sys.argv)
