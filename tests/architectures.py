"""Any architecture of `transformers` at a tiny size, with random weights and a tiny tokenizer."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

DEPTH, WIDTH = 3, 16
_SIZES = {
    DEPTH: "num_hidden_layers n_layer n_layers num_layers encoder_layers num_encoder_layers",
    1: "decoder_layers num_decoder_layers n_groups n_group topk_group n_shared_experts "
    "first_k_dense_replace depth",
    2: "num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads num_experts_per_tok num_kv_heads linear_num_key_heads "
    "linear_num_value_heads",
    4: "num_experts num_local_experts n_routed_experts state_size rotary_dim qk_rope_head_dim "
    "qk_nope_head_dim time_step_rank",
    8: "head_dim d_kv d_head v_head_dim kv_lora_rank q_lora_rank linear_key_head_dim "
    "linear_value_head_dim",
    WIDTH: "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim "
    "attention_hidden_size pooler_hidden_size input_embedding_size lru_width",
    24: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim d_inner dff "
    "n_inner moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size "
    "shared_intermediate_size",
    120: "vocab_size",
}
_TINY = {name: size for size, names in _SIZES.items() for name in names.split()}
_TINY |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "pad_index": 0}
#: Lists with an entry for each layer, which a config works out again if it is given none.
_BY_LAYER = (
    "attention_layers",
    "per_layer_config",
    "layer_types",
    "mlp_layer_types",
    "no_rope_layers",
)
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 8}
_HYBRID = {"layers_block_type": ["mamba", "hybrid", "hybrid"]}
_LLAMA4_VISION = {"model_type": "llama4_vision_model", "num_hidden_layers": 1, "hidden_size": WIDTH}
_LLAMA4_VISION |= {"num_attention_heads": 2, "intermediate_size": 24, "vision_output_dim": 8}
_LLAMA4_VISION |= {"projector_input_dim": 8, "projector_output_dim": 8}
#: What else must change for the sizes above to fit together.
_SETTINGS = {
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "deepseek_v3": {"head_dim": 4},
    "funnel": {"block_sizes": [1, 2], "block_repeats": None, "architectures": ["FunnelModel"]},
    "gemma3n_text": {"intermediate_size": 24, "activation_sparsity_pattern": None}
    | {"vocab_size_per_layer_input": 120, "num_kv_shared_layers": 0},
    "gemma4_text": {"vocab_size_per_layer_input": 120},
    "gpt_neo": {"attention_types": [[["global"], DEPTH]]},
    "llama4": {"vision_config": _LLAMA4_VISION},
    "luke": {"entity_vocab_size": 4},
    "mamba2": {"num_heads": 4, "chunk_size": 8},
    "opt": {"word_embed_proj_dim": 8},  # as in OPT-350m
    "reformer": {"attn_layers": ["local"] * DEPTH, "axial_pos_embds_dim": [4, 12]},
    "zamba": _HYBRID | {"attention_hidden_size": 2 * WIDTH, "attention_head_dim": WIDTH},
    "zamba2": _HYBRID | {"attention_hidden_size": 2 * WIDTH, "attention_head_dim": WIDTH}
    | {"chunk_size": 8, "hybrid_layer_ids": [1, 2], "mamba_headdim": 4},
}  # fmt: skip


def tokenizer():
    """A piece for each character, with BERT's special tokens around a text."""
    symbols = string.ascii_letters + string.digits + string.punctuation
    pieces = ["<pad>", "<unk>", "<s>", "</s>", "▁", *symbols]
    model = models.BPE({piece: i for i, piece in enumerate(pieces)}, [], unk_token="<unk>")
    backend = Tokenizer(model)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    marks = [("<s>", 2), ("</s>", 3)]
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=marks)
    names = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def _shrunk(settings):
    small = {name: value for name, value in settings.items() if name not in _BY_LAYER}
    for name, value in small.items():
        if isinstance(value, dict) and "model_type" in value:
            small[name] = _shrunk(value)
        elif name in _TINY and not isinstance(value, list):
            small[name] = _TINY[name]
    return small


def tiny_model(kind, loader="AutoModel", **settings):
    """In evaluation mode. Every weight is random, so that no norm or gate is a no-op."""
    usual = transformers.AutoConfig.for_model(kind)
    config = type(usual).from_dict(_shrunk(usual.to_dict()) | _SETTINGS.get(kind, {}) | settings)
    torch.manual_seed(0)
    model = getattr(transformers, loader).from_config(config, dtype=torch.float32)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn(weight.shape)
    return model.eval()


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)
