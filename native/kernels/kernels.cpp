// Compiled once per instruction set, with STAPES_BACKEND as the name of the result.
#include "attention.h"
#include "causal.h"
#include "front_end.h"
#include "history.h"
#include "image.h"
#include "lanes.h"
#include "linear.h"
#include "lookup.h"
#include "lstm.h"
#include "monarch.h"
#include "probe.h"
#include "rank.h"
#include "relative.h"
#include "rows.h"
#include "spectrum.h"
#include "streams.h"

namespace {

constexpr stapes::Op kOps[] = {
    {"add", add},
    {"add_matching", add_matching},
    {"attend", attend},
    {"attend_causal", attend_causal},
    {"attend_chunks", attend_chunks},
    {"attend_each", attend_each},
    {"attend_history", attend_history},
    {"attend_relative", attend_relative},
    {"attention_map", attention_map},
    {"convolve", convolve},
    {"convolve_causal", convolve_causal},
    {"convolve_halving", convolve_halving},
    {"convolve_history", convolve_history},
    {"glu", glu},
    {"hash_ngrams", hash_ngrams},
    {"layer_norm", layer_norm},
    {"linear", linear},
    {"log_range", log_range},
    {"logarithm", logarithm},
    {"lookup", lookup},
    {"lstm", lstm},
    {"lstm_rows", lstm_rows},
    {"memorize", memorize},
    {"mix_parts", mix_parts},
    {"monarch", monarch},
    {"pack", pack},
    {"pool_rows", pool_rows},
    {"power_spectrum", power_spectrum},
    {"probe_dot", probe_dot},
    {"probe_read", probe_read},
    {"rank", rank},
    {"read_lanes", read_lanes},
    {"rms_norm", rms_norm},
    {"sinusoids", sinusoids},
    {"standardize", standardize},
    {"transpose", transpose},
    {"unfold", unfold},
    {"write_lanes", write_lanes},
};

}  // namespace

const stapes::Backend stapes::STAPES_BACKEND{kOps, sizeof kOps / sizeof *kOps, packed_size,
                                             memory_size};
