"""Moves Nemotron weights between transformers, NeMo and GGUF, and packs `.nemo` archives."""

import io
import re
import tarfile

import yaml

# Applied in order to a name in transformers' state dict.
TO_NEMO = {
    r"subsampling\.conv_in": "pre_encode.conv.0",
    r"subsampling\.layers\.0\.depthwise_conv": "pre_encode.conv.2",
    r"subsampling\.layers\.0\.pointwise_conv": "pre_encode.conv.3",
    r"subsampling\.layers\.1\.depthwise_conv": "pre_encode.conv.5",
    r"subsampling\.layers\.1\.pointwise_conv": "pre_encode.conv.6",
    r"subsampling\.linear": "pre_encode.out",
    r"relative_k_proj": "linear_pos",
    r"\.o_proj": ".linear_out",
    r"\.([qkv])_proj": r".linear_\1",
    r"\.bias_([uv])$": r".pos_bias_\1",
    r"conv\.norm": "conv.batch_norm",
    r"decoder\.embedding": "decoder.prediction.embed",
    r"decoder\.lstm": "decoder.prediction.dec_rnn.lstm",
    r"encoder_projector": "joint.enc",
    r"decoder\.decoder_projector": "joint.pred",
    r"joint\.head": "joint.joint_net.2",
}
NEMO_TO_GGUF = {
    r"^encoder\.layers": "enc.blocks",
    r"^encoder": "enc",
    r"feed_forward": "ff",
    r"self_attn?": "attn",
    r"wise_conv": "wise",
    r"batch_norm": "bn",
    r"decoder\.prediction(\.dec_rnn)?": "pred",
    r"weight_ih_l(\d)": r"\1.Wx",
    r"weight_hh_l(\d)": r"\1.Wh",
    r"bias_ih_l(\d)": r"\1.bias",
    r"joint_net\.2": "out",
}


def renamed(name, *tables):
    for pattern, replacement in (rule for table in tables for rule in table.items()):
        name = re.sub(pattern, replacement, name)
    return name


def transformers_model(size, vocabulary, use_bias=False, xscaling=False):
    import transformers

    encoder = {
        "hidden_size": size.d_model,
        "num_hidden_layers": size.layers,
        "num_attention_heads": size.heads,
        "intermediate_size": size.d_ff,
        "subsampling_conv_channels": size.channels,
        "num_mel_bins": 128,
        "attention_bias": use_bias,
        "convolution_bias": use_bias,
        "scale_input": xscaling,
        "layerdrop": 0.0,
    }
    config = transformers.NemotronAsrStreamingConfig(
        vocab_size=vocabulary,
        blank_token_id=vocabulary - 1,
        decoder_hidden_size=size.hidden,
        encoder_config=encoder,
    )
    return transformers.NemotronAsrStreamingForRNNT(config)


def model_config(size, pieces):
    """The parts of NeMo's model_config.yaml that describe the network."""
    return {
        "target": "nemo.collections.asr.models.rnnt_bpe_models.EncDecRNNTBPEModel",
        "tokenizer": {"type": "bpe", "model_path": f"nemo:{'0' * 32}_tokenizer.model"},
        "preprocessor": {
            "sample_rate": 16000,
            "normalize": "NA",
            "window_size": 0.025,
            "window_stride": 0.01,
            "window": "hann",
            "features": 128,
            "n_fft": 512,
            "dither": 1e-5,
        },
        "encoder": {
            "feat_in": 128,
            "n_layers": size.layers,
            "d_model": size.d_model,
            "n_heads": size.heads,
            "ff_expansion_factor": size.d_ff // size.d_model,
            "subsampling": "dw_striding",
            "subsampling_factor": 8,
            "subsampling_conv_channels": size.channels,
            "causal_downsampling": True,
            "self_attention_model": "rel_pos",
            "att_context_size": [[70, 13], [70, 6], [70, 1], [70, 0]],
            "att_context_style": "chunked_limited",
            "xscaling": False,
            "conv_kernel_size": 9,
            "conv_norm_type": "layer_norm",
            "conv_context_size": "causal",
        },
        "decoder": {
            "prednet": {"pred_hidden": size.hidden, "pred_rnn_layers": 2},
            "vocab_size": pieces,
        },
        "joint": {"jointnet": {"joint_hidden": size.hidden, "activation": "relu"}},
    }


def members(config, checkpoint, tokenizer):
    return {
        "./model_config.yaml": yaml.safe_dump(config).encode(),
        "./model_weights.ckpt": checkpoint,
        f"./{'0' * 32}_tokenizer.model": tokenizer,
    }


def pack(path, contents, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def unpack(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}
