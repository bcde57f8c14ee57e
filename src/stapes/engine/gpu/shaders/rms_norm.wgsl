// A workgroup for each part of a row. With `turns`, RoPE follows.

fn normed(part: u32, i: u32, factor: f32) -> f32 {
  return activate(p.activation, x[part + i] * factor * gain[i]);
}

fn run(group: vec3<u32>) {
  let part = group.y * p.width + group.x * p.size;
  var squares = 0.0;
  for (var i = thread; i < p.size; i += THREADS) { squares += x[part + i] * x[part + i]; }
  let factor = inverse_rms(squares, p.size);
  let middle = p.size / 2u;
  for (var i = thread; i < p.size; i += THREADS) {
    var y = normed(part, i, factor);
    if p.has_turns != 0u {
      let turn = group.y * p.size + i % middle;
      let other = normed(part, (i + middle) % p.size, factor);
      y = y * turns[turn] + select(other, -other, i < middle) * turns[turn + middle];
    }
    if p.has_residual != 0u { y += residual[part + i]; }
    out[part + i] = y;
  }
}
