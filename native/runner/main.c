/* stapes-run: transcribes WAV files with an export, through nothing but stapes.h. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "stapes.h"
#include "wav.h"

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#endif

static const char kUsage[] =
    "Usage: stapes-run MODEL [OPTION]... CLIP.wav...\n"
    "Prints a line of JSON for each 16 kHz WAV file, or null if it fails. - is standard input.\n"
    "MODEL comes from `stapes export`.\n\n"
    "  -l, --language CODES      a code, or a few to detect among, such as de,fr\n"
    "  --keywords A,B            words and phrases to favour\n"
    "  --word-timestamps         give each word's times\n"
    "  --segment-timestamps      split even a short recording into timed phrases\n"
    "  --translate               write English (Whisper)\n"
    "  --beam-size N             beams to search\n"
    "  --vad, --no-vad           whether the model hears only speech\n"
    "  --threads N               by default, one for each usable CPU\n"
    "  --stream-chunk-ms N       stream it in feeds of N ms, and print each update first\n"
    "  --stream-att-right N      the 80 ms frames that Nemotron hears ahead\n"
    "  --embed                   print the encoder's output instead\n"
    "  --describe                print what the model offers\n";

typedef struct {
  stapes_options options;
  int32_t threads, feed_ms, embed, describe;
  char** files; /* the model, then the clips */
  int file_count;
} Request;

/* A name can hold anything. Keep it to one line that cannot steer a terminal. */
static void report(const char* name, const char* message) {
  fputs("stapes-run: ", stderr);
  for (const unsigned char* c = (const unsigned char*)name; *c; ++c) {
    const int high_control = c[0] == 0xC2 && c[1] >= 0x80 && c[1] < 0xA0;
    fputc(*c < ' ' || *c == 127 || high_control ? '?' : *c, stderr), c += high_control;
  }
  fprintf(stderr, ": %s\n", message);
}

static void refuse(const char* name, const char* message) { report(name, message), exit(2); }

static int32_t whole_number(const char* name, const char* text, long least) {
  char* end;
  const long value = strtol(text, &end, 10);
  if (end == text || *end || value < least || value > 1000000)
    refuse(name, least ? "It takes a whole number from 1." : "It takes a whole number from 0.");
  return (int32_t)value;
}

static Request parse(char** arguments) {
  Request r = {.options.size = sizeof r.options, .files = arguments};
  int32_t lookahead = -1;
  const struct {
    const char* name;
    const char** text; /* an option sets this, or else the number */
    int32_t* number;
    int32_t flag, least; /* a flag's number, or the least that an option takes */
  } known[] = {
      {"-l", &r.options.language, NULL, 0, 0},
      {"--language", &r.options.language, NULL, 0, 0},
      {"--keywords", &r.options.keywords, NULL, 0, 0},
      {"--word-timestamps", NULL, &r.options.word_timestamps, 1, 0},
      {"--segment-timestamps", NULL, &r.options.segment_timestamps, 1, 0},
      {"--translate", NULL, &r.options.translate, 1, 0},
      {"--beam-size", NULL, &r.options.beam_size, 0, 1},
      {"--vad", NULL, &r.options.vad, STAPES_VAD_ON, 0},
      {"--no-vad", NULL, &r.options.vad, STAPES_VAD_OFF, 0},
      {"--threads", NULL, &r.threads, 0, 1},
      {"--stream-chunk-ms", NULL, &r.feed_ms, 0, 1},
      {"--stream-att-right", NULL, &lookahead, 0, 0},
      {"--embed", NULL, &r.embed, 1, 0},
      {"--describe", NULL, &r.describe, 1, 0},
  };
  int only_files = 0;
  for (char* name; (name = *arguments++);) {
    if (only_files || name[0] != '-' || !name[1]) {
      r.files[r.file_count++] = name;
      continue;
    }
    if ((only_files = !strcmp(name, "--"))) continue;
    if (!strcmp(name, "-h") || !strcmp(name, "--help")) fputs(kUsage, stdout), exit(0);
    char* value = strchr(name, '=');
    if (value) *value++ = 0;
    size_t i = 0;
    while (strcmp(name, known[i].name)) {
      if (++i == sizeof known / sizeof *known) refuse(name, "There is no such option. See --help.");
    }
    if (known[i].flag && value) refuse(name, "It takes no value.");
    if (!known[i].flag && !value && !(value = *arguments++)) refuse(name, "It needs a value.");
    if (known[i].text && *known[i].text)
      refuse(name, "Give it once, with commas between its values.");
    if (known[i].text) *known[i].text = value;
    if (known[i].number)
      *known[i].number = known[i].flag ? known[i].flag : whole_number(name, value, known[i].least);
  }
  if (r.file_count < 2 - r.describe) fputs(kUsage, stderr), exit(2);
  r.options.chunk_ms = 80 * (lookahead + 1);
  return r;
}

static int print(const char* json) { return json && puts(json) >= 0 && !fflush(stdout); }

static int print_embedding(stapes_handle* model, Recording clip) {
  size_t frames, width;
  const float* values = stapes_embed(model, clip.samples, clip.count, &frames, &width);
  if (!values) return 0;
  putchar('[');
  for (size_t i = 0; i < frames * width; ++i)
    printf("%s%.9g", i % width ? "," : i ? "],[" : "[", values[i]);
  return print(frames ? "]]" : "]");
}

static int print_stream(stapes_handle* stream, Recording clip, size_t feed) {
  for (size_t first = 0; first < clip.count; first += feed) {
    if (!print(stapes_feed(stream, clip.samples + first,
                           clip.count - first < feed ? clip.count - first : feed)))
      return 0;
  }
  return print(stapes_finish(stream));
}

static FILE* open_clip(const char* name) {
#if defined(_WIN32)
  wchar_t wide[32768];
  if (!strcmp(name, "-")) return _setmode(_fileno(stdin), _O_BINARY), stdin;
  return MultiByteToWideChar(CP_UTF8, 0, name, -1, wide, 32768) ? _wfopen(wide, L"rb") : NULL;
#else
  return strcmp(name, "-") ? fopen(name, "rb") : stdin;
#endif
}

static int run(stapes_handle* model, const Request* r, const char* name) {
  FILE* file = open_clip(name);
  if (!file) return report(name, strerror(errno)), 0;
  Recording clip;
  const char* fault = read_wav(file, &clip);
  if (file != stdin) fclose(file);
  if (clip.cut_short) report(name, "It is cut short. This is what it holds.");
  stapes_handle* stream =
      !fault && r->feed_ms && !r->embed ? stapes_stream(model, &r->options) : NULL;
  const int done = fault      ? 0
                   : r->embed ? print_embedding(model, clip)
                   : r->feed_ms
                       ? print_stream(stream, clip, 16 * (size_t)r->feed_ms)
                       : print(stapes_transcribe(model, clip.samples, clip.count, &r->options));
  if (!done && !fault) fault = stapes_last_error(stream ? stream : model);
  if (!done) report(name, fault ? fault : "The result cannot be written.");
  stapes_free(stream), free(clip.samples);
  return done;
}

static int run_all(char** arguments) {
  const Request r = parse(arguments);
  stapes_handle* model = stapes_load(r.files[0], r.threads);
  const char* fault = stapes_last_error(model);
  int failed = fault != NULL;
  if (fault) report(r.files[0], fault);
  if (!fault && r.describe) failed = !print(stapes_describe(model));
  for (int i = 1; !fault && i < r.file_count; ++i) {
    if (!run(model, &r, r.files[i])) print("null"), failed = 1;
  }
  stapes_free(model);
  return failed;
}

#if defined(_WIN32) /* whose narrow arguments are not UTF-8 */
int wmain(int count, wchar_t** wide) {
  char** arguments = calloc(count + 1, sizeof *arguments);
  for (int i = 0; arguments && i < count; ++i) {
    const int size = WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, NULL, 0, NULL, NULL);
    if (!(arguments[i] = malloc(size))) return 1;
    WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, arguments[i], size, NULL, NULL);
  }
  return arguments ? run_all(arguments + 1) : 1;
}
#else
int main(int count, char** arguments) { return run_all(arguments + (count > 0)); }
#endif
