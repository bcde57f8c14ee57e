"""The offline Nemotron model in float64 NumPy, sharing no code with stapes.

Weights are a dictionary under their GGUF names, with PyTorch's shapes.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LEFT_CONTEXT = 70
MAX_SYMBOLS = 10


def log_mel(pcm):
    """Return [len(pcm) // 160, 128] features of 16 kHz audio."""
    x = pcm.astype(np.float64)
    x = np.pad(np.append(x[0], x[1:] - 0.97 * x[:-1]), 256)
    frames = sliding_window_view(x, 512)[::160][: len(pcm) // 160]
    power = np.abs(np.fft.rfft(frames * np.pad(np.hanning(400), 56))) ** 2
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, 130)[:, None]
    hz = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    low, mid, high, bins = hz[:-2], hz[1:-1], hz[2:], np.linspace(0, 8000, 257)
    bank = np.minimum((bins - low) / (mid - low), (high - bins) / (high - mid)).clip(0)
    return np.log(power @ (bank * 2 / (high - low)).T + 2.0**-24)


def linear(w, name, x):
    matrix = w[f"{name}.weight"]
    return x @ matrix.reshape(len(matrix), -1).T + w.get(f"{name}.bias", 0.0)


def _norm(w, name, x):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * w[f"{name}.weight"] + w[f"{name}.bias"]


def _sigmoid(x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _subsample(w, mel):
    x = mel[:, :, None]  # time, frequency, channel
    for i in (0, 2, 5):
        name = f"enc.pre_encode.conv.{i}"
        patches = sliding_window_view(np.pad(x, [(2, 1), (2, 1), (0, 0)]), (3, 3), (0, 1))
        x = np.einsum("tfcij,cij->tfc", patches[::2, ::2], w[f"{name}.weight"][:, 0])
        x = x + w[f"{name}.bias"]
        x = (linear(w, f"enc.pre_encode.conv.{i + 1}", x) if i else x).clip(0)
    return linear(w, "enc.pre_encode.out", x.transpose(0, 2, 1).reshape(len(x), -1))


def _feed_forward(w, name, x):
    x = linear(w, f"{name}.linear1", x)
    return linear(w, f"{name}.linear2", x * _sigmoid(x))


def _attention(w, name, x, right):
    bias_u, bias_v = w[f"{name}.pos_bias_u"], w[f"{name}.pos_bias_v"]
    (n, width), (heads, head_dim) = x.shape, bias_u.shape

    def project(kind, rows):
        return linear(w, f"{name}.linear_{kind}", rows).reshape(-1, heads, head_dim).swapaxes(0, 1)

    distances = np.arange(-right, LEFT_CONTEXT + right + 1)  # query index minus key index
    angle = distances[:, None] * 10000.0 ** (-np.arange(0, width, 2) / width)
    pos = project("pos", np.stack([np.sin(angle), np.cos(angle)], -1).reshape(-1, width))
    q, k, v = (project(kind, x) for kind in "qkv")
    i, j = np.ogrid[:n, :n]
    by_distance = (q + bias_v[:, None]) @ pos.swapaxes(1, 2)
    scores = (q + bias_u[:, None]) @ k.swapaxes(1, 2)
    scores += by_distance[:, i, (i - j + right).clip(0, len(distances) - 1)]
    chunks_back = i // (right + 1) - j // (right + 1)
    visible = (chunks_back >= 0) & (chunks_back <= LEFT_CONTEXT // (right + 1))
    scores = np.where(visible, scores / np.sqrt(head_dim), -np.inf)
    p = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = (p / p.sum(-1, keepdims=True)) @ v
    return linear(w, f"{name}.linear_out", mixed.swapaxes(0, 1).reshape(n, width))


def _convolution(w, name, x):
    value, gate = np.split(linear(w, f"{name}.pointwise1", x), 2, -1)
    taps = sliding_window_view(np.pad(value * _sigmoid(gate), [(8, 0), (0, 0)]), 9, 0)
    x = (taps * w[f"{name}.depthwise.weight"][:, 0]).sum(-1) + w.get(f"{name}.depthwise.bias", 0.0)
    x = _norm(w, f"{name}.bn", x)
    return linear(w, f"{name}.pointwise2", x * _sigmoid(x))


def encode(w, mel, right=13, xscaling=False):
    """Return the [frames, d_model] encoder output at lookahead `right`. Quadratic in time."""
    x = _subsample(w, mel)
    x = x * np.sqrt(x.shape[1]) if xscaling else x
    for layer in range(sum(name.endswith("pos_bias_u") for name in w)):
        b = f"enc.blocks.{layer}"
        x = x + 0.5 * _feed_forward(w, f"{b}.ff1", _norm(w, f"{b}.norm_ff1", x))
        x = x + _attention(w, f"{b}.attn", _norm(w, f"{b}.norm_attn", x), right)
        x = x + _convolution(w, f"{b}.conv", _norm(w, f"{b}.norm_conv", x))
        x = x + 0.5 * _feed_forward(w, f"{b}.ff2", _norm(w, f"{b}.norm_ff2", x))
        x = _norm(w, f"{b}.norm_out", x)
    return x


def greedy(w, encoded):
    """Return (token id, encoder frame) pairs."""
    w = {k: v.astype(np.float64) for k, v in w.items() if not k.startswith("enc.")}
    h, c = np.zeros((2, 2, w["pred.embed.weight"].shape[1]))

    def advance(x):
        for n in range(2):
            p = f"pred.lstm.{n}"
            i, f, g, o = np.split(w[f"{p}.Wx"] @ x + w[f"{p}.Wh"] @ h[n] + w[f"{p}.bias"], 4)
            c[n] = _sigmoid(f) * c[n] + _sigmoid(i) * np.tanh(g)
            x = h[n] = _sigmoid(o) * np.tanh(c[n])
        return linear(w, "joint.pred", x)

    predicted, emitted = advance(np.zeros_like(h[0])), []
    for frame, acoustic in enumerate(linear(w, "joint.enc", encoded)):
        for _ in range(MAX_SYMBOLS):
            token = int(linear(w, "joint.out", (acoustic + predicted).clip(0)).argmax())
            if token == len(w["pred.embed.weight"]) - 1:
                break
            emitted.append((token, frame))
            predicted = advance(w["pred.embed.weight"][token])
    return emitted
