fn element(row: u32, column: u32) -> f32 {
  let lines = p.width / p.columns;
  return x[row * p.width + column % lines * p.columns + column / lines];
}
