/* The tracker as an NVTX tool. Each library that holds NVTX loads NVTX_INJECTION64_PATH, and has its tables filled. */

#include <wchar.h>

enum { TABLE_CALLBACKS = 1, MODULE_CORE = 1, MODULE_CORE2 = 5 };
enum { MESSAGE_BYTES = 1, MESSAGE_WIDE, MESSAGE_REGISTERED };

typedef void (*callback)(void);
typedef char text[LABEL_BYTES + 8];

/* nvtxEventAttributes_t */
struct event {
  uint16_t version, size;
  uint32_t category, color_type, color, payload_type, reserved;
  uint64_t payload;
  int32_t message_type;
  const void *message;
};

/* A domain or a registered string. Equal texts have one handle, so libraries that name one domain share its stack. */
struct handle {
  struct handle *next;
  char label[];
};

static struct handle *handle_of(const char *label) {
  static struct handle *known[16 * BUCKETS];
  size_t size = size_of(label), hash = 0;
  for (size_t at = 0; at < size; at++) hash = hash * 31 + (unsigned char)label[at];
  pthread_mutex_lock(&lock);
  struct handle **link = &known[hash % (16 * BUCKETS)];
  while (*link && strncmp((*link)->label, size ? label : "", LABEL_BYTES)) link = &(*link)->next;
  if (!*link) memcpy((*link = zeroed(sizeof **link + size + 1))->label, size ? label : "", size);
  struct handle *handle = *link;
  pthread_mutex_unlock(&lock);
  return handle;
}

/* As UTF-8, whatever the program's locale is. */
static const char *narrowed(const wchar_t *wide, text out) {
  char *to = out;
  for (; wide && *wide && to - out < LABEL_BYTES; wide++) {
    uint32_t code = (uint32_t)*wide > 0x10FFFF ? 0xFFFD : (uint32_t)*wide;
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = more ? (0xFF80 >> more) | code >> 6 * more : code;
    while (more--) *to++ = 0x80 | (code >> 6 * more & 0x3F);
  }
  *to = 0;
  return out;
}

/* `domain:message`, as NVIDIA's tools show it. */
static const char *label_of(const struct handle *domain, const struct event *event, text out) {
  text wide;
  const void *given = event && event->size >= sizeof *event ? event->message : NULL;
  const char *message = !given                                      ? ""
                        : event->message_type == MESSAGE_BYTES      ? given
                        : event->message_type == MESSAGE_WIDE       ? narrowed(given, wide)
                        : event->message_type == MESSAGE_REGISTERED ? ((const struct handle *)given)->label
                                                                    : "";
  size_t size = domain ? size_of(domain->label) : 0;
  if (size) memcpy(out, domain->label, size), out[size++] = ':';
  *(char *)mempcpy(out + size, message, strnlen(message, sizeof(text) - 1 - size)) = 0;
  return out;
}

static uintptr_t source_of(const struct handle *domain) { return domain ? (uintptr_t)domain : SOURCE_NVTX; }

static uint64_t start_bytes(const char *label) { return laneprobe_range_start(SOURCE_NVTX, label); }
static void end(uint64_t id) { laneprobe_range_stop(SOURCE_NVTX, id); }
static int push_bytes(const char *label) { return laneprobe_range_push(SOURCE_NVTX, label); }
static int pop_default(void) { return laneprobe_range_pop(SOURCE_NVTX); }

#define IN_DOMAIN const struct handle *domain, const struct event *event
static void domain_mark(IN_DOMAIN) { text out; laneprobe_range_mark(label_of(domain, event, out)); }
static uint64_t domain_start(IN_DOMAIN) { text out; return start_bytes(label_of(domain, event, out)); }
static void domain_end(const struct handle *domain, uint64_t id) { (void)domain, end(id); }
static int domain_pop(const struct handle *domain) { return laneprobe_range_pop(source_of(domain)); }

static int domain_push(IN_DOMAIN) {
  text out;
  return laneprobe_range_push(source_of(domain), label_of(domain, event, out));
}

static void mark_event(const struct event *event) { domain_mark(NULL, event); }
static uint64_t start_event(const struct event *event) { return domain_start(NULL, event); }
static int push_event(const struct event *event) { return domain_push(NULL, event); }

static void mark_wide(const wchar_t *label) { text out; laneprobe_range_mark(narrowed(label, out)); }
static uint64_t start_wide(const wchar_t *label) { text out; return start_bytes(narrowed(label, out)); }
static int push_wide(const wchar_t *label) { text out; return push_bytes(narrowed(label, out)); }
static void name_wide(uint32_t id, const wchar_t *name) { text out; laneprobe_range_name_thread(id, narrowed(name, out)); }
static void *handle_of_wide(const wchar_t *label) { text out; return handle_of(narrowed(label, out)); }
static void *register_bytes(void *domain, const char *label) { return (void)domain, handle_of(label); }
static void *register_wide(void *domain, const wchar_t *label) { return (void)domain, handle_of_wide(label); }

/* By NvtxCallbackIdCore and NvtxCallbackIdCore2. NVTX makes the rest do nothing. */
#define AT(id, function) [id] = (callback)function
static const callback CORE[16] = {
    AT(1, mark_event),  AT(2, laneprobe_range_mark), AT(3, mark_wide),  AT(4, start_event), AT(5, start_bytes),
    AT(6, start_wide),  AT(7, end),                  AT(8, push_event), AT(9, push_bytes),  AT(10, push_wide),
    AT(11, pop_default), AT(14, laneprobe_range_name_thread), AT(15, name_wide)};
static const callback CORE2[16] = {
    AT(1, domain_mark),     AT(2, domain_start),   AT(3, domain_end), AT(4, domain_push),    AT(5, domain_pop),
    AT(10, register_bytes), AT(11, register_wide), AT(12, handle_of), AT(13, handle_of_wide)};

struct callbacks {
  size_t size;
  int (*table_of)(int module, callback ***table, unsigned *size);
};

static void fill(const struct callbacks *callbacks, int module, const callback *own) {
  callback **table;
  unsigned size;
  if (!callbacks->table_of(module, &table, &size)) return;
  for (unsigned id = 1; id < 16 && id <= size; id++)
    if (own[id] && table[id]) *table[id] = own[id];
}

int InitializeInjectionNvtx2(const void *(*exported)(uint32_t)) {
  /* Without our variable, NVTX would have found this tool of the program's own. */
  static int has_said;
  int (*theirs)(const void *(*)(uint32_t)) = dlsym(RTLD_DEFAULT, "InitializeInjectionNvtx2Preinject");
  dlerror();
  if (theirs && !__atomic_exchange_n(&has_said, 1, __ATOMIC_RELAXED))
    fputs("laneprobe: the program has an NVTX tool of its own, so its NVTX ranges are not recorded\n", stderr);
  if (theirs) return theirs(exported);
  const struct callbacks *callbacks = exported(TABLE_CALLBACKS);
  if (callbacks) fill(callbacks, MODULE_CORE, CORE), fill(callbacks, MODULE_CORE2, CORE2);
  return callbacks != NULL;
}
