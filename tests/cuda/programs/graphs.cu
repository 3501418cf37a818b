// Graphs, for nvcc and for a HIP compiler. Each argument names a part, which prints its name once its checks pass.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define HANDLE_OF_LEGACY_STREAM hipStreamLegacy
#else
#define GPU(name) cuda##name
#define HANDLE_OF_LEGACY_STREAM cudaStreamLegacy
#endif

#define CHECK(claim) ((claim) ? 0 : std::printf("[line %d: not %s] ", __LINE__, #claim))
#define GIVES(call, wanted) gives(__LINE__, GPU(call), GPU(wanted))
#define OK(call) GIVES(call, Success)

using Graph = GPU(Graph_t);
using Node = GPU(GraphNode_t);
using Executable = GPU(GraphExec_t);

void gives(int line, int status, int wanted) {
  if (status != wanted) std::printf("[line %d: %d, not %d] ", line, status, wanted);
  (void)GPU(GetLastError)();
}

__global__ void add(int* data, int amount) { data[threadIdx.x] += amount; }
__global__ void scale(int* data, int factor) { data[threadIdx.x] *= factor; }
__global__ void gather(int* out, const int* in, int step) {
  out[threadIdx.x] = in[threadIdx.x * step];  // strided
}

constexpr int N = 64, BYTES = N * sizeof(int);
GPU(Stream_t) stream, side;
GPU(Event_t) forked, joined;
int *a, *b, *wide, *pinned;

int last(const int* block) {
  int value = 0;
  OK(DeviceSynchronize());
  OK(Memcpy(&value, block + N - 1, sizeof value, GPU(MemcpyDeviceToHost)));
  return value;
}

void begin(GPU(StreamCaptureMode) mode = GPU(StreamCaptureModeGlobal)) { OK(StreamBeginCapture(stream, mode)); }

Graph end() {
  Graph graph;
  OK(StreamEndCapture(stream, &graph));
  return graph;
}

Executable instantiated(Graph graph, int flags = 0) {
  Executable executable;
  OK(GraphInstantiateWithFlags(&executable, graph, flags));
  return executable;
}

size_t node_count(Graph graph) {
  size_t count;
  OK(GraphGetNodes(graph, nullptr, &count));
  return count;
}

struct KernelNode : GPU(KernelNodeParams) {
  int* data;
  int number;
  void* values[2] = {&data, &number};
  KernelNode(void (*kernel)(int*, int), int* data, int number) : GPU(KernelNodeParams){}, data(data), number(number) {
    func = (void*)kernel, gridDim = 1, blockDim = N, kernelParams = values;
  }
};

void increment(void* counter) { ++*(int*)counter; }

// 3 replays of add, scale and gather.
void capture() {
  GPU(StreamCaptureStatus) state;
  int amount = 3, calls = 0;
  begin();
  OK(MemsetAsync(b, 0, BYTES, stream));
  OK(EventRecord(forked, stream));
  OK(StreamIsCapturing(side, &state));
  CHECK(state == GPU(StreamCaptureStatusNone));
  OK(StreamWaitEvent(side, forked, 0));
  OK(StreamIsCapturing(side, &state));
  CHECK(state == GPU(StreamCaptureStatusActive));
  add<<<1, N, 0, stream>>>(a, amount);
  gather<<<1, N, 0, side>>>(b, wide, 32);
  OK(EventRecord(joined, side));
  OK(StreamWaitEvent(stream, joined, 0));
  scale<<<1, N, 0, stream>>>(a, 2);
  OK(MemcpyAsync(pinned, a, BYTES, GPU(MemcpyDeviceToHost), stream));
  OK(LaunchHostFunc(stream, increment, &calls));
  Graph graph = end();
  amount = 100;
  CHECK(last(a) == 0 && calls == 0 && node_count(graph) == 6);
  Executable executable = instantiated(graph);
  OK(GraphDestroy(graph));
  OK(GraphUpload(executable, stream));
  for (auto where : {stream, side, stream}) OK(GraphLaunch(executable, where));
  CHECK(last(a) == 42 && last(b) == 0x01010101 && pinned[N - 1] == 42 && calls == 3);
  OK(GraphExecDestroy(executable));
}

// 1 replay of add and scale, and 1 of scale.
void build() {
  Graph graph, inner, clone;
  Node fill, adds, scales, child, empty, copy, host, record, found, nodes[8];
  OK(GraphCreate(&graph, 0));
  OK(GraphCreate(&inner, 0));
  KernelNode doubling(scale, a, 2), adding(add, a, 5);
  OK(GraphAddKernelNode(&scales, inner, nullptr, 0, &doubling));
  // It is added first, and runs third.
  OK(GraphAddChildGraphNode(&child, graph, nullptr, 0, inner));
  GPU(MemsetParams) filling = {};
  filling.dst = a, filling.value = 7, filling.elementSize = 4, filling.width = N, filling.height = 1;
  OK(GraphAddMemsetNode(&fill, graph, nullptr, 0, &filling));
  OK(GraphAddKernelNode(&adds, graph, &fill, 1, &adding));
  adding.number = 100;
#if CUDART_VERSION >= 13000
  OK(GraphAddDependencies(graph, &adds, &child, nullptr, 1));
#else
  OK(GraphAddDependencies(graph, &adds, &child, 1));
#endif
  OK(GraphAddEmptyNode(&empty, graph, &child, 1));
  OK(GraphAddMemcpyNode1D(&copy, graph, &empty, 1, pinned, a, BYTES, GPU(MemcpyDeviceToHost)));
  GPU(HostNodeParams) calling = {increment, pinned};
  OK(GraphAddHostNode(&host, graph, &copy, 1, &calling));
  OK(GraphAddEventRecordNode(&record, graph, &host, 1, joined));

  size_t count = 8;
  OK(GraphGetRootNodes(graph, nodes, &count));
  CHECK(count == 1 && nodes[0] == fill && node_count(graph) == 7);
  GPU(GraphNodeType) type;
  OK(GraphNodeGetType(child, &type));
  CHECK(type == GPU(GraphNodeTypeGraph));
  GPU(KernelNodeParams) given;
  OK(GraphKernelNodeGetParams(adds, &given));
  CHECK(given.blockDim.x == N && *(int*)given.kernelParams[1] == 5);
  GIVES(GraphKernelNodeGetParams(fill, &given), ErrorInvalidValue);

  OK(GraphLaunch(instantiated(graph), stream));
  OK(EventSynchronize(joined));
  CHECK(pinned[0] == 25 && pinned[1] == 24);

  OK(GraphClone(&clone, graph));
  for (Node node : {adds, fill}) {
    OK(GraphNodeFindInClone(&found, node, clone));
    OK(GraphDestroyNode(found));
  }
  OK(GraphLaunch(instantiated(clone), stream));
  CHECK(last(a) == 48 && node_count(clone) == 5 && node_count(graph) == 7);
}

Graph captured(int amount, bool scales = true, bool fills = false) {
  begin();
  add<<<1, N, 0, stream>>>(a, amount);
  if (scales) scale<<<1, N, 0, stream>>>(a, 2);
  if (fills) OK(MemsetAsync(a, 0, BYTES, stream));
  return end();
}

int update(Executable executable, Graph graph) {
#ifdef __HIP__
  Node node;
  hipGraphExecUpdateResult result;
  int status = hipGraphExecUpdate(executable, graph, &node, &result);
#else
  cudaGraphExecUpdateResultInfo info;
  int status = cudaGraphExecUpdate(executable, graph, &info), result = info.result;
#endif
  gives(__LINE__, status, result ? GPU(ErrorGraphExecUpdateFailure) : GPU(Success));
  OK(GraphDestroy(graph));
  return result;
}

// 4 replays of add, and 7 of scale.
void updates() {
  Graph graph = captured(1);
  Executable executable = instantiated(graph);
  auto replayed = [&] { return OK(GraphLaunch(executable, stream)), last(a); };
  Node first;
  size_t count = 1;
  OK(GraphGetRootNodes(graph, &first, &count));
  KernelNode ten(add, a, 10), triple(scale, a, 3);
  OK(GraphKernelNodeSetParams(first, &ten));
  CHECK(replayed() == 2);
  OK(GraphExecKernelNodeSetParams(executable, first, &ten));
  CHECK(replayed() == 24);
  CHECK(update(executable, captured(6)) == GPU(GraphExecUpdateSuccess));
  CHECK(replayed() == 60);
  CHECK(update(executable, captured(7, false)) == GPU(GraphExecUpdateErrorTopologyChanged));
  CHECK(update(executable, captured(7, false, true)) == GPU(GraphExecUpdateErrorNodeTypeChanged));
  CHECK(replayed() == 132);
  OK(GraphNodeSetEnabled(executable, first, 0));
  CHECK(replayed() == 264);
  OK(GraphNodeSetEnabled(executable, first, 1));
  OK(GraphExecKernelNodeSetParams(executable, first, &triple));
  CHECK(replayed() == 1584);

  Node copy;
  OK(GraphCreate(&graph, 0));
  OK(GraphAddMemcpyNode1D(&copy, graph, nullptr, 0, b, a, BYTES, GPU(MemcpyDeviceToDevice)));
  executable = instantiated(graph);
  CHECK(replayed() == last(b));
  OK(GraphExecMemcpyNodeSetParams1D(executable, copy, a, wide, BYTES, GPU(MemcpyDeviceToDevice)));
  CHECK(replayed() == 0x01010101);
}

// 1 replay of add and scale, while another graph is being captured.
void overlapping() {
  Executable executable = instantiated(captured(1, true, true));
  begin();
  OK(MemsetAsync(b, 0, BYTES, stream));
  OK(GraphLaunch(executable, side));
  CHECK(node_count(end()) == 1);
}

// 2 replays of add.
void allocations() {
  int* block;
  begin();
  OK(MallocAsync((void**)&block, BYTES, stream));
  OK(MemsetAsync(block, 0, BYTES, stream));
  add<<<1, N, 0, stream>>>(block, 9);
  OK(MemcpyAsync(a, block, BYTES, GPU(MemcpyDeviceToDevice), stream));
  OK(FreeAsync(block, stream));
  Executable executable = instantiated(end());
  for (int round = 0; round < 2; round++) OK(GraphLaunch(executable, stream));
  CHECK(last(a) == 9);

  begin();
  OK(MallocAsync((void**)&block, BYTES, stream));
  OK(MemsetAsync(block, 1, BYTES, stream));
  executable = instantiated(end());
  OK(GraphLaunch(executable, stream));
  GIVES(GraphLaunch(executable, stream), ErrorInvalidValue);
  uint64_t used = 0;
  OK(DeviceGetGraphMemAttribute(0, GPU(GraphMemAttrUsedMemCurrent), &used));
  CHECK(last(block) == 0x01010101 && used >= BYTES);
  OK(Free(block));
}

// Its host function waits for the caller.
void waiting() {
  std::atomic<bool> is_released{false};
  begin();
  OK(LaunchHostFunc(stream, [](void* flag) { while (!*(std::atomic<bool>*)flag) std::this_thread::yield(); }, &is_released));
  OK(MemsetAsync(a, 1, BYTES, stream));
  OK(GraphLaunch(instantiated(end()), stream));
  is_released = true;
  CHECK(last(a) == 0x01010101);
}

void refusals() {
  Graph graph;
  void* block;
  GPU(StreamCaptureStatus) state;
#define ENDS(status) GIVES(StreamEndCapture(stream, &graph), status)
  GIVES(StreamBeginCapture(HANDLE_OF_LEGACY_STREAM, GPU(StreamCaptureModeGlobal)), ErrorStreamCaptureUnsupported);
  ENDS(ErrorIllegalState);

  begin();
  GIVES(StreamBeginCapture(stream, GPU(StreamCaptureModeGlobal)), ErrorIllegalState);
  GIVES(StreamSynchronize(stream), ErrorStreamCaptureUnsupported);
  OK(StreamIsCapturing(stream, &state));
  CHECK(state == GPU(StreamCaptureStatusInvalidated));
  GIVES(MemsetAsync(a, 0, BYTES, stream), ErrorStreamCaptureInvalidated);
  ENDS(ErrorStreamCaptureInvalidated);
  CHECK(!graph);

  begin();
  GIVES(Malloc(&block, 4), ErrorStreamCaptureUnsupported);
  ENDS(ErrorStreamCaptureInvalidated);
  begin(GPU(StreamCaptureModeRelaxed));
  OK(Malloc(&block, 4));
  ENDS(Success);
  begin(GPU(StreamCaptureModeThreadLocal));
  std::thread([&] { OK(Malloc(&block, 4)); }).join();
  ENDS(Success);
  begin();
  std::thread([&] { GIVES(Malloc(&block, 4), ErrorStreamCaptureUnsupported); }).join();
  ENDS(ErrorStreamCaptureInvalidated);
  begin();
  std::thread([&] { ENDS(ErrorStreamCaptureWrongThread); }).join();
  ENDS(ErrorIllegalState);

  begin();
  GIVES(MemsetAsync(a, 0, BYTES, HANDLE_OF_LEGACY_STREAM), ErrorStreamCaptureImplicit);
  ENDS(ErrorStreamCaptureInvalidated);
  begin();
  GIVES(DeviceSynchronize(), ErrorStreamCaptureUnsupported);
  ENDS(ErrorStreamCaptureInvalidated);
  begin();
  OK(EventRecord(forked, stream));
  GIVES(EventQuery(forked), ErrorCapturedEvent);
  ENDS(ErrorStreamCaptureInvalidated);

  auto fork = [] { begin(), OK(EventRecord(forked, stream)), OK(StreamWaitEvent(side, forked, 0)); };
  fork();
  OK(MemsetAsync(a, 0, BYTES, side));
  ENDS(ErrorStreamCaptureUnjoined);
  fork();
  GIVES(StreamEndCapture(side, &graph), ErrorStreamCaptureUnmatched);
  ENDS(ErrorStreamCaptureInvalidated);

  begin(GPU(StreamCaptureModeRelaxed));
  OK(StreamBeginCapture(side, GPU(StreamCaptureModeRelaxed)));
  OK(EventRecord(forked, stream));
  GIVES(StreamWaitEvent(side, forked, 0), ErrorStreamCaptureMerge);
  GIVES(StreamEndCapture(side, &graph), ErrorStreamCaptureInvalidated);
  ENDS(ErrorStreamCaptureInvalidated);
#ifndef __HIP__
  OK(EventRecord(joined, side));
  OK(EventSynchronize(joined));
  begin();
  GIVES(StreamWaitEvent(stream, joined, 0), ErrorStreamCaptureIsolation);
  ENDS(ErrorStreamCaptureInvalidated);
#endif
}

// 2 replays of gather, of which only the second reads past its block.
void overrun() {
  auto gathering = [](int* from) { return begin(), gather<<<1, N, 0, stream>>>(b, from, 1), end(); };
  Executable executable = instantiated(gathering(a));
  OK(GraphLaunch(executable, stream));
  CHECK(!update(executable, gathering(a + 1)));
  OK(GraphLaunch(executable, stream));
}

int main(int count, char** names) {
  for (auto* made : {&stream, &side}) OK(StreamCreate(made));
  for (auto* made : {&forked, &joined}) OK(EventCreate(made));
  for (int** block : {&a, &b}) OK(Malloc((void**)block, BYTES));
  OK(Malloc((void**)&wide, 32 * BYTES));
  OK(HostAlloc((void**)&pinned, BYTES, 0));
  OK(Memset(wide, 1, 32 * BYTES));
#define PART(name) if (!std::strcmp(names[at], #name)) name(), std::printf(#name " ");
  for (int at = 1; at < count; at++) {
    OK(Memset(a, 0, BYTES));
    PART(capture) PART(build) PART(updates) PART(overlapping) PART(allocations)
    PART(waiting) PART(refusals) PART(overrun)
    OK(DeviceSynchronize());
  }
}
