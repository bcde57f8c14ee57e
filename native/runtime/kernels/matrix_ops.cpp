// A back end, with the table of its ops that read packed matrices. This file is compiled once for
// each instruction set, with STAPES_BACKEND as its name, and STAPES_FLOATS as that of its other
// ops.
#include "attention.h"
#include "feed_forward.h"
#include "linear.h"
#include "lookup.h"
#include "pack.h"
#include "probe.h"
#include "relative.h"

namespace {

constexpr stapes::Op kOps[] = {
    {"attend", attend},
    {"attend_each", attend_each},
    {"attend_relative", attend_relative},
    {"attention_map", attention_map},
    {"feed_forward", feed_forward},
    {"linear", linear},
    {"linears", linears},
    {"lookup", lookup},
    {"pack", pack},
    {"pack_kv", pack_kv},
    {"probe_dot", probe_dot},
    {"probe_read", probe_read},
};

}  // namespace

const stapes::Backend stapes::STAPES_BACKEND{
    {kOps, sizeof kOps / sizeof *kOps}, floats::STAPES_FLOATS, packed_size, kv_size};
