/* The program's end of the channel to its helper process; channel.py is the other. Define _GNU_SOURCE first.

   The program sends a call: a name and its arguments as words. Until the helper answers, the calling thread obeys its
   orders: to read or write memory, to find a function, or to call one. One call is under way at a time. */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "command.h"

typedef uint64_t word;
enum { CHANNEL_WORDS = 16, CHANNEL_SOCKET = 3, CHANNEL_MEMORY = 4, CHANNEL_HIGH_FILE = 200, CHANNEL_LOST = -1 };
enum { ORDER_RETURN, ORDER_READ, ORDER_WRITE, ORDER_FIND, ORDER_CALL };

/* A function that is declared with these takes any arguments that are integers or pointers. */
#define CHANNEL_PARAMETERS                                                                                      \
  word w0, word w1, word w2, word w3, word w4, word w5, word w6, word w7, word w8, word w9, word w10, word w11, \
      word w12, word w13, word w14, word w15
#define CHANNEL_ARGUMENTS w0, w1, w2, w3, w4, w5, w6, w7, w8, w9, w10, w11, w12, w13, w14, w15
#define WORDS(...) ((const word[CHANNEL_WORDS]){__VA_ARGS__})

typedef word (*function)(CHANNEL_PARAMETERS);

static inline word run(function real, const word *w) {
  return real(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12], w[13], w[14], w[15]);
}

struct channel_call {
  char name[104];
  word wants_answer, words[CHANNEL_WORDS];
};

struct channel_order {
  word kind, subject, words[CHANNEL_WORDS];
};

static struct {
  /* Calls are posted under the loader's lock, which an order may need, so they must not wait for `lock`. */
  pthread_mutex_t lock, posting;
  enum { CHANNEL_IDLE, CHANNEL_OPEN, CHANNEL_FORKED, CHANNEL_CLOSED } state;
  int socket, memory;
  struct channel_call *posted;
  size_t count, room, round_trips;
} channel = {.lock = PTHREAD_MUTEX_INITIALIZER, .posting = PTHREAD_MUTEX_INITIALIZER};

/* Set while this thread obeys orders. A call that one of those leads to must not use the channel. */
static __thread int channel_is_busy;

static void channel_close(const char *why) {
  fprintf(stderr, "laneprobe: %s\n", why);
  if (channel.state == CHANNEL_OPEN) close(channel.socket);
  channel.state = CHANNEL_CLOSED;
}

/* By system calls, which sanitizers do not intercept. */
static int channel_move(long direction, const void *bytes, size_t size) {
  while (size && channel.state == CHANNEL_OPEN) {
    long moved = syscall(direction, channel.socket, bytes, size, MSG_NOSIGNAL, NULL, NULL);
    if (moved > 0) {
      bytes = (const char *)bytes + moved, size -= moved;
    } else if (moved < 0 && errno == EFAULT) {
      channel_close("the program gave a GPU call a pointer to host memory that is not there");
      raise(SIGSEGV);
    } else if (moved == 0 || errno != EINTR) {
      channel_close("the helper process of this program has ended");
    }
  }
  return channel.state == CHANNEL_OPEN;
}

static void channel_after_fork(void) {
  pthread_mutex_init(&channel.lock, NULL);
  pthread_mutex_init(&channel.posting, NULL);
  if (channel.state != CHANNEL_OPEN) return;
  close(channel.socket);
  channel.state = CHANNEL_FORKED;
}

/* Out of the way of the numbers that the helper gets, and of those that programs count on. */
static int channel_raise_file(int file) {
  int raised = fcntl(file, F_DUPFD_CLOEXEC, CHANNEL_HIGH_FILE);
  close(file);
  return raised;
}

/* The helper's command for when the variable is not set. */
#ifndef CHANNEL_OWN_HELPER
#define CHANNEL_OWN_HELPER NULL
#endif

/* The variable holds the helper's command. */
static void channel_open(const char *variable) {
  const char *command = getenv(variable) ? getenv(variable) : CHANNEL_OWN_HELPER;
  if (!command) return channel_close("this library needs the variables that the laneprobe command sets");
  int ends[2] = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
  int far = channel_raise_file(ends[1]);
  channel.socket = channel_raise_file(ends[0]);
  channel.memory = channel_raise_file(syscall(SYS_memfd_create, "laneprobe", 1));
  channel.state = CHANNEL_OPEN;
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  /* The command forks and ends at once, so that the program has no child of ours to wait for. */
  if (posix_spawn_file_actions_adddup2(&files, far, CHANNEL_SOCKET) ||
      posix_spawn_file_actions_adddup2(&files, channel.memory, CHANNEL_MEMORY) ||
      !run_command(command, NULL, &files))
    channel_close("cannot start the helper process of this program");
  posix_spawn_file_actions_destroy(&files);
  close(far);
  pthread_atfork(NULL, NULL, channel_after_fork);
  word greeting[] = {getpid(), channel.memory};
  channel_move(SYS_sendto, greeting, sizeof greeting);
}

static struct channel_call channel_pack(const char *name, const word *words, int wants_answer) {
  struct channel_call call = {.wants_answer = wants_answer};
  strncpy(call.name, name, sizeof call.name - 1);
  memcpy(call.words, words, sizeof call.words);
  return call;
}

static int64_t channel_obey(void) {
  struct channel_order order;
  while (channel_move(SYS_recvfrom, &order, sizeof order)) {
    word *w = order.words, answer;
    if (order.kind == ORDER_RETURN) return order.subject;
    if (order.kind == ORDER_READ || order.kind == ORDER_WRITE) {
      channel_move(order.kind == ORDER_READ ? SYS_sendto : SYS_recvfrom, (void *)order.subject, w[0]);
      continue;
    }
    answer = order.kind == ORDER_FIND ? (word)dlsym((void *)order.subject, (char *)w) : run((function)order.subject, w);
    channel_move(SYS_sendto, &answer, sizeof answer);
  }
  return CHANNEL_LOST;
}

/* A call that needs no answer. It waits for the next that does, so it never starts the helper. */
static inline void channel_post(const char *name, const word *words) {
  pthread_mutex_lock(&channel.posting);
  if (channel.count == channel.room)
    channel.posted = realloc(channel.posted, (channel.room = 2 * channel.room + 64) * sizeof *channel.posted);
  channel.posted[channel.count++] = channel_pack(name, words, 0);
  pthread_mutex_unlock(&channel.posting);
}

static inline void channel_enter(void) { pthread_mutex_lock(&channel.lock), channel_is_busy = 1; }
static inline void channel_leave(void) { channel_is_busy = 0, pthread_mutex_unlock(&channel.lock); }

/* `channel_ask`, for a thread that has entered. */
static inline int64_t channel_exchange(const char *variable, const char *name, const word *words) {
  if (channel.state == CHANNEL_IDLE) channel_open(variable);
  if (channel.state == CHANNEL_FORKED) channel_close("a process that is forked after its parent used the GPU cannot use it");
  struct channel_call call = channel_pack(name, words, 1);
  pthread_mutex_lock(&channel.posting);
  channel_move(SYS_sendto, channel.posted, channel.count * sizeof call);
  channel.count = 0;
  pthread_mutex_unlock(&channel.posting);
  channel_move(SYS_sendto, &call, sizeof call);
  channel.round_trips++;
  return channel_obey();
}

/* Gives the helper's answer, or CHANNEL_LOST once stderr has been told why there is none. */
static inline int64_t channel_ask(const char *variable, const char *name, const word *words) {
  if (channel_is_busy) return CHANNEL_LOST;
  int error = errno;
  channel_enter();
  int64_t answer = channel_exchange(variable, name, words);
  channel_leave();
  errno = error;
  return answer;
}
