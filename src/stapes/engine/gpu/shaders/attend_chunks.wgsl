// A workgroup for each head of each row: first a thread to a key, then a thread to a column.
// `tables` is the two biases, then the table of distances.

var<workgroup> scores: array<f32, WINDOW>;

fn run(group: vec3<u32>) {
  let place = place_of(group.y);
  let now = place.position + group.y - place.top;
  let own = now / place.chunk * place.chunk;
  let first = own - min(own, p.past / place.chunk * place.chunk);
  let count = min(own + place.chunk, place.end) - first;
  let head = group.x * p.size;
  for (var n = thread; n < count; n += THREADS) {
    let start = start_of(place, first + n);
    let distance = (2u + now + p.widest - 1u - first - n) * p.width;
    var sum = 0.0;
    for (var i = head; i < head + p.size; i++) {
      var key: f32;
      if first + n < place.position { key = keys[start + i]; } else { key = k[start + i]; }
      let query = x[group.y * p.width + i];
      sum += (query + tables[i]) * key + (query + tables[p.width + i]) * tables[distance + i];
    }
    scores[n] = p.scale * sum;
  }
  workgroupBarrier();
  var peak = scores[0];
  for (var n = 1u; n < count; n++) { peak = max(peak, scores[n]); }
  for (var i = head + thread; i < head + p.size; i += THREADS) {
    var sums = vec2(0.0); // of the values, and of their weights
    for (var n = 0u; n < count; n++) {
      let at = start_of(place, first + n) + i;
      var value: f32;
      if first + n < place.position { value = values[at]; } else { value = v[at]; }
      sums += exp(scores[n] - peak) * vec2(value, 1.0);
    }
    out[group.y * p.width + i] = sums.x / sums.y;
  }
}
