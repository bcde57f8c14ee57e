fn element(row: u32, column: u32) -> f32 {
  let channel = column % p.channels;
  var sum = 0.0;
  if p.has_bias != 0u { sum = bias[channel]; }
  for (var tap = 0u; tap < 9u; tap++) {
    let source = 2u * row + tap / 3u;
    let band = column / p.channels * 2u + tap % 3u - p.padding; // before the first, it wraps
    if bounds[0] <= i32(source) && i32(source) < bounds[1] && band < p.width / p.inputs {
      let value = x[source * p.width + band * p.inputs + channel % p.inputs];
      sum += value * taps[tap * p.channels + channel];
    }
  }
  return activate(p.activation, sum);
}
