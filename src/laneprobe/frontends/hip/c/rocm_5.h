/* Translates the calls whose numbers or structures ROCm 6 changed, for a program that was built with ROCm 5. */

enum { UNREGISTERED, HOST, DEVICE, MANAGED, ARRAY = 10, UNIFIED, MEMORY_TYPE_ATTRIBUTE = 2 };

static int is_any_of(const char *name, const char *stem) { return !strncmp(name, stem, strlen(stem)); }

/* ROCm 5 counts host, device, array and unified memory from 0. It gives managed memory as the host's. */
static uint32_t newer_type(uint32_t type) { return type > 3 ? MANAGED : (uint32_t[]){HOST, DEVICE, ARRAY, UNIFIED}[type]; }
static uint32_t older_type(uint32_t type) { return type == DEVICE; }

static int copy_rows_as_rocm_5(const char *name, const word *words) {
  struct { struct { word x, y, type, host, device, array, pitch; } sides[2]; word width, height; } copy;
  memcpy(&copy, (void *)words[0], sizeof copy);
  for (int side = 0; side < 2; side++) copy.sides[side].type = newer_type(copy.sides[side].type);
  return tell(name, WORDS((word)&copy, words[1]));
}

/* Its offsets and sizes had 32 bits. */
static int copy_volume_as_rocm_5(const char *name, const word *words) {
  struct side { uint32_t x, y, z, level, type; word host, device, array; uint32_t pitch, height; };
  const struct { struct side sides[2]; uint32_t extent[3]; } *given = (void *)words[0];
  word copy[23] = {[20] = given->extent[0], given->extent[1], given->extent[2]};
  for (int side = 0; side < 2; side++) {
    struct side old = given->sides[side];
    word wide[] = {old.x, old.y, old.z, old.level, newer_type(old.type), old.host, old.device, old.array, old.pitch, old.height};
    memcpy(copy + 10 * side, wide, sizeof wide);
  }
  return tell(name, WORDS((word)copy, words[1]));
}

static int tell_as_rocm_5(const char *name, const word *words) {
  if (words[0] && (is_any_of(name, "hipMemcpyParam2D") || is_any_of(name, "hipDrvMemcpy2D")))
    return copy_rows_as_rocm_5(name, words);
  if (words[0] && is_any_of(name, "hipDrvMemcpy3D")) return copy_volume_as_rocm_5(name, words);
  /* The numbers of the types changed within ROCm 5, so no answer is right for all its programs. */
  if (!strcmp(name, "hipGraphNodeGetType")) return tell("hipGraphNodeGetType for ROCm 5", words);
  int status = tell(name, words);
  uint32_t *type = (uint32_t *)words[0];
  if (status) return status;
  if (!strcmp(name, "hipPointerGetAttributes")) {
    status = *type == UNREGISTERED ? INVALID_VALUE : SUCCESS;
    *type = older_type(*type);
  } else if (!strcmp(name, "hipPointerGetAttribute") && (int)words[1] == MEMORY_TYPE_ATTRIBUTE) {
    *type = older_type(*type);
  } else if (!strcmp(name, "hipDrvPointerGetAttributes")) {
    for (uint32_t at = 0; at < (uint32_t)words[0]; at++) {
      type = ((uint32_t **)words[2])[at];
      if (((int *)words[1])[at] == MEMORY_TYPE_ATTRIBUTE) *type = older_type(*type);
    }
  }
  return status;
}
