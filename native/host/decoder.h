// An autoregressive decoder's tree of token sequences (engine/sequences.py and engine/passes.py).
#pragma once

#include "stage.h"

namespace {

using Tokens = std::vector<int>;

// Sequences of equal length, which fork without copying: each lists the cache cells of its past.
// A cell that none of them lists is used again, so memory follows the length and not the beams.
class Decoder {
 public:
  // `step` takes (tokens, positions, paths, *caches, ends, *memories).
  Decoder(Stage& step, const Arrays& memories)
      : longest(step.program.input(2).width),
        step_(step),
        paths_(Array::zeros(1, longest, STAPES_I32)) {
    require(longest <= 8192, "its decoder is too long");
    inputs_.resize(3);
    while (count_of(inputs_) < step.program.inputs - 1 - count_of(memories)) {
      const Shape& cache = step.program.input(count_of(inputs_));
      require(!cache.heads, "its stages do not fit together");
      inputs_.push_back(Array::unwritten(0, cache.width, cache.type)),
          cell_bytes_ += 4 * cache.width;
    }
    ends_ = count_of(inputs_);
    inputs_.emplace_back(), append(inputs_, memories);
  }

  // Appends tokens to the only sequence in one pass. Returns the logits after each.
  Array extend(const Tokens& tokens) {
    std::vector<int32_t> positions;
    for (const int cell : free_cells(count_of(tokens)))
      positions.push_back(length), cell_at(0, length++) = cell;
    return run(tokens, positions, paths_of(Tokens(tokens.size(), 0)));
  }

  // Makes sequence i the old sequence parents[i] plus tokens[i]. Returns their logits.
  Array branch(const std::vector<int>& parents, const Tokens& tokens) {
    paths_ = paths_of(parents);
    std::vector<int> rows;
    for (const int cell : free_cells(count_of(tokens)))
      cell_at(count_of(rows), length) = cell, rows.push_back(count_of(rows));
    return run(tokens, std::vector<int32_t>(tokens.size(), length++), paths_of(rows));
  }

  // Goes back to the first tokens, all of which `extend` must have added.
  void rewind(int count) { paths_ = paths_.slice(0, 1), length = count; }

  const int longest;
  int length = 0;

 private:
  int32_t& cell_at(int row, int position) const { return paths_.ints(row, position + 1)[position]; }

  Array paths_of(const std::vector<int>& rows) const {
    const Array paths = Array::unwritten(count_of(rows), longest, STAPES_I32);
    for (int i = 0; i < paths.rows; ++i) paths.assign(i, paths_.slice(rows[i], 1));
    return paths;
  }

  std::vector<int> free_cells(int count) {
    std::vector<char> used(cells_ + count);
    for (int row = 0; row < paths_.rows; ++row) {
      const int32_t* path = paths_.ints(row, length);
      for (int t = 0; t < length; ++t) used[path[t]] = true;
    }
    std::vector<int> found;
    for (int cell = 0; count_of(found) < count; ++cell) {
      if (!used[cell]) found.push_back(cell);
    }
    if (count && found.back() >= cells_) grow(std::max(found.back() + 1, cells_ + cells_ / 2 + 64));
    return found;
  }

  void grow(int cells) {
    require(cells * cell_bytes_ <= kMostBytes, "its decoder's caches need over 1 GiB");
    for (int i = 3; i < ends_; ++i) {
      const Array larger = Array::unwritten(cells, inputs_[i].width, inputs_[i].type);
      larger.assign(0, inputs_[i]), inputs_[i] = larger;
    }
    cells_ = cells;
  }

  Array run(const Tokens& tokens, const std::vector<int32_t>& positions, const Array& paths) {
    inputs_[0] = Array::of(tokens, 1), inputs_[1] = Array::of(positions, 1), inputs_[2] = paths;
    inputs_[ends_] = Array::of({count_of(tokens)}, 1);
    return step_(inputs_)[0];
  }

  Stage& step_;
  Array paths_;  // never handed to the stage, which could write to it
  Arrays inputs_;
  int ends_, cells_ = 0;
  int64_t cell_bytes_ = 0;
};

}  // namespace
