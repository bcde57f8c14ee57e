// A workgroup for each head of each row: first a thread to a key, then a thread to a column.

var<workgroup> scores: array<f32, WINDOW>;

fn run(group: vec3<u32>) {
  let first = group.y - min(group.y, p.left);
  let end = min(group.y + p.right + 1u, p.rows);
  let head = group.x * p.size;
  for (var j = first + thread; j < end; j += THREADS) {
    let distance = (group.x * p.table_rows + p.centre + j - group.y) * p.size;
    var sum = 0.0;
    for (var i = 0u; i < p.size; i++) {
      let query = x[group.y * p.width + head + i];
      sum += (query + biases[head + i]) * k[j * p.width + head + i];
      sum += (query + biases[p.width + head + i]) * distances[distance + i];
    }
    scores[j] = p.scale * sum;
  }
  workgroupBarrier();
  var peak = scores[first];
  for (var j = first + 1u; j < end; j++) { peak = max(peak, scores[j]); }
  for (var i = head + thread; i < head + p.size; i += THREADS) {
    var sums = vec2(0.0); // of the values, and of their weights
    for (var j = first; j < end; j++) {
      sums += exp(scores[j] - peak) * vec2(v[j * p.width + i], 1.0);
    }
    out[group.y * p.width + i] = sums.x / sums.y;
  }
}
