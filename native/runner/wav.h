/* Reads a 16 kHz WAV file as mono floats. */
#ifndef STAPES_RUNNER_WAV_H
#define STAPES_RUNNER_WAV_H

#include <stdio.h>

typedef struct {
  float* samples; /* for the caller to free, whether or not the reading succeeds */
  size_t count;
  int cut_short; /* it held less than its header says */
} Recording;

/* NULL, or what is wrong with the file. It is read once, in order, so it may be a pipe. */
const char* read_wav(FILE* file, Recording* recording);

#endif
