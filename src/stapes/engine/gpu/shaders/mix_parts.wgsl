fn element(row: u32, column: u32) -> f32 {
  let size = p.width / p.parts;
  var sum = 0.0;
  for (var j = 0u; j < p.parts; j++) {
    sum += shares[column / size * p.parts + j] * x[row * p.width + j * size + column % size];
  }
  return sum;
}
