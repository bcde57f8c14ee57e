// Compiled once per instruction set, with STAPES_BACKEND as the name of the result.
#include "attention.h"
#include "history.h"
#include "linear.h"
#include "probe.h"
#include "rank.h"
#include "rows.h"

namespace {

constexpr stapes::Op kOps[] = {
    {"attend", attend},
    {"attend_history", attend_history},
    {"layer_norm", layer_norm},
    {"linear", linear},
    {"lookup", lookup},
    {"memorize", memorize},
    {"pack", pack},
    {"probe_dot", probe_dot},
    {"probe_read", probe_read},
    {"rank", rank},
    {"unfold", unfold},
};

}  // namespace

const stapes::Backend stapes::STAPES_BACKEND{kOps, sizeof kOps / sizeof *kOps, packed_size,
                                             memory_size};
