fn element(row: u32, column: u32) -> f32 {
  let place = place_of(row);
  let now = place.position + row - place.top;
  var sum = 0.0;
  if p.has_bias != 0u { sum = bias[column]; }
  for (var back = 0u; back <= min(p.past, now); back++) {
    let at = start_of(place, now - back) + column;
    var value: f32;
    if now - back < place.position { value = ring[at]; } else { value = x[at]; }
    sum += value * taps[(p.past - back) * p.width + column];
  }
  return sum;
}
