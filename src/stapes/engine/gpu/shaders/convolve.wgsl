fn element(row: u32, column: u32) -> f32 {
  var sum = 0.0;
  if p.has_bias != 0u { sum = bias[column]; }
  for (var tap = 0u; tap < p.count; tap++) {
    let source = row + tap - (p.count - 1u) / 2u; // before the first, it wraps
    if source < p.rows { sum += x[source * p.width + column] * taps[tap * p.width + column]; }
  }
  return activate(p.activation, sum);
}
