fn element(row: u32, column: u32) -> f32 {
  let source = row * p.stride + column / p.width - p.padding; // before the first, it wraps
  if source >= p.rows { return 0.0; }
  return x[source * p.width + column % p.width];
}
