fn element(row: u32, column: u32) -> f32 {
  let at = row * p.width + column;
  return x[at] * sigmoid(x[at + p.out_width]);
}
