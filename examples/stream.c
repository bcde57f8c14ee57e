/* Prints the JSON of each update as raw 16 kHz floats arrive on standard input, then of the whole.
 *
 *   ffmpeg -i talk.mp3 -ar 16000 -ac 1 -f f32le - | ./stream whistle.stapes
 */
#include <stapes.h>
#include <stdio.h>

int main(int argc, char** argv) {
  stapes_handle* model = stapes_load(argc > 1 ? argv[1] : "model.stapes", 0);
  const stapes_options options = {.size = sizeof options, .keywords = "Siobhan,Kubernetes"};
  stapes_handle* stream = stapes_stream(model, &options);

  float samples[8000];
  const char* json = "";
  for (size_t count = 1; json && count;) {
    count = fread(samples, sizeof *samples, 8000, stdin);
    json = count ? stapes_feed(stream, samples, count) : stapes_finish(stream);
    if (json) puts(json);
  }
  if (!json) fprintf(stderr, "%s\n", stapes_last_error(stream));

  const int failed = !json;
  stapes_free(stream);
  stapes_free(model);
  return failed;
}
