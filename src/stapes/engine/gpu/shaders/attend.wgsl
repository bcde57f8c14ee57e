// A thread for each query of one head, with a running softmax over tiles of 16 keys. A query and
// its sums are KEY_QUADS and VALUE_QUADS vectors, and stay in registers.

var<workgroup> key_tile: array<vec4<f32>, 16u * KEY_QUADS>;
var<workgroup> value_tile: array<vec4<f32>, 16u * VALUE_QUADS>;

// Where a quad of a head lies, and which of its four are inside the head.
struct Quad {
  at: vec4<u32>,
  inside: vec4<f32>,
}

fn quad(row: u32, head: u32, heads: u32, size: u32, index: u32) -> Quad {
  let own = 4u * index + vec4(0u, 1u, 2u, 3u);
  return Quad((row * heads + head) * size + min(own, vec4(size - 1u)), vec4<f32>(own < vec4(size)));
}

fn stage(first: u32, head: u32) {
  for (var i = thread; i < 16u * KEY_QUADS; i += THREADS) {
    let row = min(first + i / KEY_QUADS, p.keys - 1u);
    let at = quad(row, head, p.key_heads, p.key_size, i % KEY_QUADS).at;
    key_tile[i] = vec4(k[at.x], k[at.y], k[at.z], k[at.w]);
  }
  for (var i = thread; i < 16u * VALUE_QUADS; i += THREADS) {
    let row = min(first + i / VALUE_QUADS, p.keys - 1u);
    let at = quad(row, head, p.key_heads, p.value_size, i % VALUE_QUADS).at;
    value_tile[i] = vec4(v[at.x], v[at.y], v[at.z], v[at.w]);
  }
}

fn read_query(row: u32, head: u32, index: u32) -> vec4<f32> {
  let own = quad(row, head, p.heads, p.key_size, index);
  return p.scale * own.inside * vec4(q[own.at.x], q[own.at.y], q[own.at.z], q[own.at.w]);
}

fn write_sums(row: u32, head: u32, index: u32, values: vec4<f32>) {
  let own = quad(row, head, p.heads, p.value_size, index);
  @each(i, 4) if own.inside[i] > 0.0 { out[own.at[i]] = values[i]; }
}

fn run(group: vec3<u32>) {
  let row = group.y * THREADS + thread;
  var query: array<vec4<f32>, KEY_QUADS>;
  @each(i, KEY_QUADS) query[i] = read_query(min(row, p.rows - 1u), group.x, i);
  var sums: array<vec4<f32>, VALUE_QUADS>;
  var peak = -3e38;
  var total = 0.0;
  for (var first = 0u; first < p.keys; first += 16u) {
    stage(first, group.x * p.key_heads / p.heads);
    workgroupBarrier();
    for (var n = 0u; n < min(16u, p.keys - first); n++) {
      var products = vec4(0.0);
      @each(i, KEY_QUADS) products += query[i] * key_tile[n * KEY_QUADS + i];
      let score = dot(products, vec4(1.0));
      if score > peak {
        let kept = exp(max(peak - score, -100.0));
        @each(i, VALUE_QUADS) sums[i] *= kept;
        total *= kept;
        peak = score;
      }
      let weight = exp(score - peak);
      total += weight;
      @each(i, VALUE_QUADS) sums[i] += weight * value_tile[n * VALUE_QUADS + i];
    }
    workgroupBarrier();
  }
  if row >= p.rows { return; }
  @each(i, VALUE_QUADS) write_sums(row, group.x, i, sums[i] / total);
}
