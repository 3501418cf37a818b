/* NVRTC's interface over nvcc. As with NVRTC, the program's name is in the line information, and names no file. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct program { char *text, *name; };

int nvrtcVersion(int *major, int *minor) { return *major = 13, *minor = 0; }

int nvrtcCreateProgram(struct program **made, const char *text, const char *name) {
  *made = malloc(sizeof **made);
  **made = (struct program){strdup(text), strdup(name)};
  return 0;
}

int nvrtcCompileProgram(struct program *program, int count, const char **options) {
  FILE *source = fopen(program->name, "w");
  fputs(program->text, source), fclose(source);
  char given[200] = "", command[999];
  for (int at = 0; at < count; at++) strcat(strcat(given, " "), options[at]);
  sprintf(command, "unset NVCC_APPEND_FLAGS LD_PRELOAD; nvcc -x cu -ptx %s %s -o PTX && ptxas %s PTX -o CUBIN; rm %s",
          given, program->name, given, program->name);
  return system(command);
}

static int read_file(const char *name, char *data, size_t *size) {
  static char whole[1 << 16];
  FILE *file = fopen(name, "r");
  size_t length = fread(whole, 1, sizeof whole, file);
  if (!strcmp(name, "PTX")) whole[length++] = 0;
  data ? (void)memcpy(data, whole, length) : (void)(*size = length);
  return fclose(file);
}

int nvrtcGetPTX(void *program, char *data) { return read_file("PTX", data, NULL); }
int nvrtcGetPTXSize(void *program, size_t *size) { return read_file("PTX", NULL, size); }
int nvrtcGetCUBIN(void *program, char *data) { return read_file("CUBIN", data, NULL); }
int nvrtcGetCUBINSize(void *program, size_t *size) { return read_file("CUBIN", NULL, size); }
