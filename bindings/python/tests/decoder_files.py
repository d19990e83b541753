"""Tiny GGUF files."""

import gguf
import numpy as np

WIDTH = 32
KEYS = {
    "block_count": 1,
    "embedding_length": WIDTH,
    "attention.head_count": 4,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
LAYER = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"], (WIDTH, WIDTH))
LAYER |= dict.fromkeys(["attn_norm", "ffn_norm"], (WIDTH,))


def write(path, architecture, keys, tensors):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        name = key if key.startswith("tokenizer.") else f"{architecture}.{key}"
        writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        values, dtype = values if isinstance(values, tuple) else (values, None)
        writer.add_tensor(name, values, raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def bigram_model(path, follows, template, more_keys=None, more_tensors=None):
    """A Llama whose next token depends only on the last: it is that one's entry in `follows`, or else the end."""
    controls, letters = ["<unk>", "<s>", "</s>", "<|user|>", "<|bot|>"], [*"abxyz<|>ot\x1b"]
    tokens = [*controls, "<0xC3>", "<0xA9>", *letters]
    embeddings = np.eye(len(tokens), WIDTH, dtype=np.float32)
    output = np.zeros_like(embeddings)
    for index, token in enumerate(tokens):
        for successor in follows.get(token, ["</s>"]):
            output[tokens.index(successor), index] = 10
    tensors = {f"blk.0.{name}.weight": np.zeros(shape, np.float32) for name, shape in LAYER.items()}
    tensors |= {"token_embd.weight": embeddings, "output.weight": output}
    tensors |= {"output_norm.weight": np.ones(WIDTH, np.float32)}
    keys = {"model": "llama", "tokens": tokens, "token_type": [3] * len(controls) + [6, 6] + [1] * len(letters)}
    keys |= {"bos_token_id": 1, "eos_token_id": 2, "add_space_prefix": False}
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | {"tokenizer.chat_template": template}
    return write(path, "llama", KEYS | keys | (more_keys or {}), tensors | (more_tensors or {}))
