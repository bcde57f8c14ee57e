/* Speech to text without Python. It runs the files that `stapes export` writes.
 *
 *   stapes_handle* model = stapes_load("whistle.stapes", 0);
 *   const char* json = stapes_transcribe(model, samples, count, NULL);
 *   puts(json ? json : stapes_last_error(model));
 *   stapes_free(model);
 *
 * Audio is 16 kHz mono, from -1 to 1. Text is UTF-8. A call that fails returns NULL, and
 * stapes_last_error says why. What a call returns belongs to its handle, and lasts until the next
 * call on it. A handle serves one thread at a time; stapes_share makes one for another thread.
 */
#ifndef STAPES_H
#define STAPES_H

#include <stddef.h>
#include <stdint.h>

#if !defined(STAPES_EXPORTING)
#define STAPES_API
#elif defined(_WIN32)
#define STAPES_API __declspec(dllexport)
#else
#define STAPES_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct stapes_handle stapes_handle;

enum { STAPES_VAD_DEFAULT, STAPES_VAD_ON, STAPES_VAD_OFF };

/* Zero is the default of every field, and NULL the default of them all. */
typedef struct {
  size_t size; /* sizeof(stapes_options), so that later versions can add fields */
  const char* language; /* a code, or a few to detect among, such as "de,fr" */
  const char* keywords; /* words and phrases to favour, separated by commas or line breaks */
  int32_t word_timestamps; /* fill "words", as Nemotron and streams always do */
  int32_t segment_timestamps; /* split even a recording of 30 s or less into timed phrases */
  int32_t translate; /* write English; Whisper only */
  int32_t beam_size; /* up to 32; by default 5 for Whistle or with keywords, else 1 */
  int32_t vad; /* whether the model hears only speech; by default, all but Nemotron do */
  int32_t chunk_ms; /* how often Nemotron gives text: 80 * (att_context_right + 1) */
} stapes_options;

/* Each of these four returns a handle to free even if it fails, or NULL if there is no memory for
 * one. Calls on a handle that failed to open, and on NULL, fail and leave its error as it is. */

/* With 0 threads, it uses the CPUs that the process may, up to 16. */
STAPES_API stapes_handle* stapes_load(const char* path, int32_t threads);

/* The bytes are not needed after the call. */
STAPES_API stapes_handle* stapes_load_memory(const void* bytes, size_t size, int32_t threads);

/* Another handle on the same weights and threads. The two may be freed in any order.
 * This and stapes_stream may be called on a handle that another thread is using. */
STAPES_API stapes_handle* stapes_share(const stapes_handle* model);

/* The same, with a live transcription to feed. Of the options, it takes the language, the keywords
 * and chunk_ms. */
STAPES_API stapes_handle* stapes_stream(const stapes_handle* model, const stapes_options* options);

/* JSON: text, language, duration, segments, words, tokens, ttft_ms and decode_tps. */
STAPES_API const char* stapes_transcribe(stapes_handle* model, const float* samples, size_t count,
                                         const stapes_options* options);

/* The encoder's output, [frames, width]. A frame is 20 ms in Whisper, and else 80. */
STAPES_API const float* stapes_embed(stapes_handle* model, const float* samples, size_t count,
                                     size_t* frames, size_t* width);

/* JSON: the text, words and tokens that these samples settle, and a guess at what is pending. */
STAPES_API const char* stapes_feed(stapes_handle* stream, const float* samples, size_t count);

/* JSON of the whole stream, as from stapes_transcribe. A second call returns it again. */
STAPES_API const char* stapes_finish(stapes_handle* stream);

/* JSON: the model's family, languages and values of chunk_ms, the instruction set, the threads. */
STAPES_API const char* stapes_describe(stapes_handle* model);

/* One line on why the handle's latest call failed, or NULL if it did not. */
STAPES_API const char* stapes_last_error(const stapes_handle* handle);

STAPES_API void stapes_free(stapes_handle* handle);

#ifdef __cplusplus
}
#endif
#endif
