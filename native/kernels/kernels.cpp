// Compiled once per instruction set, with STAPES_BACKEND as the name of the result.
#include "attention.h"
#include "history.h"
#include "image.h"
#include "linear.h"
#include "probe.h"
#include "rank.h"
#include "rows.h"
#include "streams.h"

namespace {

constexpr stapes::Op kOps[] = {
    {"add", add},
    {"attend", attend},
    {"attend_chunks", attend_chunks},
    {"attend_history", attend_history},
    {"convolve_causal", convolve_causal},
    {"convolve_halving", convolve_halving},
    {"glu", glu},
    {"layer_norm", layer_norm},
    {"linear", linear},
    {"lookup", lookup},
    {"lstm", lstm},
    {"memorize", memorize},
    {"pack", pack},
    {"probe_dot", probe_dot},
    {"probe_read", probe_read},
    {"rank", rank},
    {"transpose", transpose},
    {"unfold", unfold},
};

}  // namespace

const stapes::Backend stapes::STAPES_BACKEND{kOps, sizeof kOps / sizeof *kOps, packed_size,
                                             memory_size};
