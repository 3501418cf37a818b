// Watches PyTorch's operations through RecordFunction, the callbacks that its profiler uses.
//
// They reach every thread and only look on, so no formula, fast path, guard or random stream changes. The operation
// that counts is the outermost of ATen's on plain tensors, such as aten::linear. What that calls is its own affair.

#include <ATen/SequenceNumber.h>
#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>
#include <pthread.h>

#include <deque>
#include <set>

// How an operator is treated. operators.py explains each.
enum Rule {
    SKIPPED = 1,
    ALLOCATES = 2,
    FILLED_ELSEWHERE = 4,
    OVERWRITES = 8,
    READS_NONE = 16,
    READS_FIRST = 32,
    COPIES = 64,
    GIVES_FIRST = 128,
    TO_HOST = 256,
    COUNTS_ONES = 512,
    ALWAYS_TOLD = 1024,
    CUSTOM = 2048,
    FILTERED_OUT = 4096,
    ORDERS = 8192,
};

#include "python.h"
#include "scan.h"
#include "tensors.h"
#include "scanner.h"
#include "records.h"
#include "listener.h"
#include "launches.h"

enum { FORWARDS = 1 << 18, SMALL_BYTES = 1 << 18 };

static c10::DeviceType checked_type;
static const int *ranges_matter;
static bool waits_for_scans;
static at::CallbackHandle callback;
static std::atomic<bool> is_open, has_stated[COVERAGES], has_asked[MOST_DEVICES];
static auto &operators = *new std::unordered_map<std::string, Operator>;
static Forward forwards[FORWARDS];

// The node of the backward pass that a thread is in, or was in last: its gradients are summed after it has returned.
struct Node {
    std::string name;
    const Stack *forward = nullptr;
    bool is_running = false, is_built_in = false;
};
static thread_local Node node;
static thread_local bool is_in_operation;

struct NodeCall : at::ObserverContext {
    Node outer;
};

struct OperatorCall : at::ObserverContext {
    const Operator *called;
    Word sequence = at::sequence_number::peek();
    std::unique_ptr<Record> record;
    c10::SmallVector<c10::StorageImpl *, 4> given;
    // A call through `torch.ops` frees its temporary arguments before its end is reported.
    c10::SmallVector<c10::Storage, 4> kept_alive;
    bool is_outermost = false, shows_results = false;
};

static Forward &forward_of(Word thread, Word sequence) { return forwards[(sequence + thread * 50021) % FORWARDS]; }

static void note_forward(Word first, Word end, const Stack *stack) {
    std::lock_guard guard(lock);
    Word thread = at::RecordFunction::currentThreadId();
    for (Word sequence = first; sequence < end; sequence++) forward_of(thread, sequence) = {thread, sequence, stack};
}

// Null if Python was interrupted.
static const Operator *operator_of(const at::RecordFunction &function) {
    std::string key = std::string(function.name()) + "." + function.overload_name();
    if (std::lock_guard guard(lock); operators.contains(key)) return &operators[key];
    Operator found{function.name()};
    if (auto schema = function.operator_schema()) {
        found.has_schema = true;
        if ((found.rules = ask_python("ss", "rules", function.name())) < 0) return nullptr;
        for (const c10::Argument &argument : schema->arguments())
            found.parameters.push_back(
                {argument.name(), argument.alias_info() && argument.alias_info()->isWrite(), argument.is_out()});
    }
    std::lock_guard guard(lock);
    return &operators.emplace(key, std::move(found)).first->second;
}

// Visits a value, or the items of a list with their positions.
template <class Visit> static void each_item(const c10::IValue &value, Visit visit) {
    if (!value.isList()) return visit(value, -1);
    int position = 0;
    for (const c10::IValue &item : value.toListRef()) visit(item, position++);
}

static bool is_checked(const Tensor &tensor) { return tensor.device.type() == checked_type; }

// Describes the arguments, and says whether all tensors among them are plain.
static bool read_arguments(OperatorCall &call, c10::ArrayRef<const c10::IValue> values) {
    Record &record = *call.record;
    long rules = call.called->rules;
    bool are_plain = true;
    for (size_t at = 0; at < values.size(); at++) {
        const Operator::Parameter &parameter = call.called->parameters[at];
        bool is_read = !(parameter.is_out || rules & READS_NONE || (rules & READS_FIRST && at));
        unsigned use = !parameter.is_written ? is_read : WRITTEN | (is_read && !(rules & OVERWRITES));
        each_item(values[at], [&](const c10::IValue &item, int position) {
            if (item.isDouble()) {
                record.is_given_nan |= std::isnan(item.toDouble()),
                    record.is_given_infinity |= std::isinf(item.toDouble());
            } else if (item.isTensor() && item.toTensor().defined() && (are_plain &= is_plain(item.toTensor()))) {
                Tensor tensor = described(item.toTensor(), parameter.name.c_str(), position, use);
                call.given.push_back(tensor.implementation);
                call.kept_alive.push_back(item.toTensor().unsafeGetTensorImpl()->unsafe_storage());
                if (use & READ) record.inputs.push_back(tensor);
                // An `out=` tensor may be resized, so it is described when it is returned.
                if (use & WRITTEN && !(parameter.is_out && position < 0)) record.outputs.push_back(std::move(tensor));
            }
        });
    }
    return are_plain;
}

// Adds the results that are no views of the arguments.
static void read_results(OperatorCall &call, const std::vector<c10::IValue> &values) {
    const Operator &called = *call.called;
    bool has_out = !called.parameters.empty() && called.parameters.back().is_out;
    for (size_t at = 0; at < values.size() && !(at && called.rules & GIVES_FIRST); at++)
        each_item(values[at], [&](const c10::IValue &item, int position) {
            if (!item.isTensor() || !item.toTensor().defined() || !is_plain(item.toTensor())) return;
            Tensor tensor = described(item.toTensor(), "", position < 0 && values.size() > 1 ? at : position, WRITTEN);
            if (has_out || std::find(call.given.begin(), call.given.end(), tensor.implementation) == call.given.end())
                call.record->outputs.push_back(std::move(tensor));
        });
}

// Gives inputs what is known of their storages, and notes what the operation has written.
static void follow_storages(Record &record) {
    long rules = record.called->rules;
    std::lock_guard guard(lock);
    bool copies_unwritten = false;
    Word source_bytes = 0;
    for (Tensor &input : record.inputs) {
        if (!is_checked(input)) continue;
        Storage &storage = *(input.storage = storage_of(input.implementation));
        if (rules & FILLED_ELSEWHERE) storage.unwritten = 0, storage.was_empty &= !!(rules & CUSTOM);
        // A kernel may have filled it through a tensor descriptor or a table of pointers.
        if (storage.unwritten >= input.storage_bytes && latest_launch > storage.number) storage.unwritten = 0;
        input.writer = storage.writer, input.maker = storage.maker, input.was_empty = storage.was_empty;
        input.may_be_unwritten = storage.unwritten && input.bytes + storage.unwritten > input.storage_bytes;
        copies_unwritten |= input.may_be_unwritten && rules & COPIES;
        if (input.use == READ) source_bytes = larger(source_bytes, input.bytes);
    }
    for (Tensor &output : record.outputs) {
        if (!is_checked(output)) continue;
        Storage &storage = *(output.storage = storage_of(output.implementation));
        if (storage.written_at > record.number) output.writer = storage.writer;
        else if (output.use == WRITTEN && output.bytes >= output.storage_bytes)
            storage.writer = 0, storage.was_empty = false;
        storage.maker = record.called->name.c_str();
        // An update in place, such as index_put_, writes as much as it is given.
        storage.unwritten -= std::min(storage.unwritten, output.use & READ ? source_bytes : output.bytes);
        if (rules & ALLOCATES || copies_unwritten) storage.unwritten += output.bytes, storage.was_empty = true;
    }
}

static void scan(OperatorCall &call, const std::vector<Tensor *> &tensors, Scans::Kind kind, unsigned late = 0) {
    Record &record = *call.record;
    if (tensors.empty() || record.coverage != CHECKED) return;
    bool counts_ones = call.called->rules & COUNTS_ONES && kind != Scans::RAISING_ALARM;
    if (tensors[0]->device.is_cpu()) {
        auto holds_any = [](const Tensor &output) { return output.holds_any(); };
        if (kind != Scans::ON_ALARM || std::any_of(record.outputs.begin(), record.outputs.end(), holds_any))
            for (Tensor *tensor : tensors) scan_on_host(*tensor, counts_ones);
        return;
    }
    int device = tensors[0]->device.index();
    if (!has_asked[device].exchange(true)) ask_python("si", "prepare", device);
    if (record.scans.launched.empty()) record.coverage = record.scans.open(tensors[0]->device);
    if (record.coverage == CHECKED && !record.scans.add(tensors, kind, record.number, counts_ones, late))
        record.coverage = NOT_QUEUED;
}

// The float tensors on the device of the first, among those with this use.
static std::vector<Tensor *> to_scan(std::deque<Tensor> &tensors, unsigned use, const Tensor *first = nullptr) {
    std::vector<Tensor *> found;
    for (Tensor &tensor : tensors) {
        if ((use && tensor.use != use) || !is_checked(tensor) || !has_floats(tensor)) continue;
        if ((first = first ? first : &tensor)->device == tensor.device) found.push_back(&tensor);
    }
    return found;
}

// Whether the operation has values to check. Their scans are then under way.
static bool scan_after(OperatorCall &call) {
    Record &record = *call.record;
    long rules = call.called->rules;
    std::vector<Tensor *> outputs = to_scan(record.outputs, 0),
                          inputs = to_scan(record.inputs, READ, outputs.empty() ? nullptr : outputs[0]);
    if (outputs.empty()) {
        auto is_on_host = [](const Tensor &output) { return !is_checked(output); };
        bool leaves = rules & TO_HOST || std::any_of(record.outputs.begin(), record.outputs.end(), is_on_host);
        // `to` may give back its input, and then has no output.
        if (inputs.empty() || !leaves) return rules & ORDERS && !inputs.empty() && !record.outputs.empty();
        return scan(call, inputs, Scans::ALWAYS), true;
    }
    // The host's scalars are constants. Its larger tensors matter if the copy to the GPU converts them.
    for (Tensor &input : record.inputs)
        if (!is_checked(input) && has_floats(input) && (input.sizes.empty() || input.dtype != outputs[0]->dtype))
            scan_on_host(input, false);
    Word bytes = 0;
    for (Tensor *input : inputs) bytes += input->bytes;
    // One block is slow to scan large inputs. So it gets them only from an operator that has never needed that.
    bool may_be_late = outputs.size() + inputs.size() <= SPANS;
    if (std::lock_guard guard(lock); call.called->has_given_any) may_be_late = false;
    if ((bytes < SMALL_BYTES || may_be_late) && checked_type != c10::kCPU && !(rules & COUNTS_ONES)) {
        outputs.insert(outputs.end(), inputs.begin(), inputs.end());
        if (bytes < SMALL_BYTES) return scan(call, outputs, Scans::ALWAYS), true;
        return scan(call, outputs, Scans::RAISING_ALARM, inputs.size()), true;
    }
    scan(call, outputs, Scans::RAISING_ALARM);
    return scan(call, inputs, Scans::ON_ALARM), true;
}

static std::unique_ptr<at::ObserverContext> start_node(const at::RecordFunction &function) {
    auto call = std::make_unique<NodeCall>();
    call->outer = node;
    node.name = function.name(), node.is_running = true;
    // PyTorch's own are named like MulBackward0. The one that adds to `.grad` has no forward operation.
    bool accumulates = node.name.ends_with("AccumulateGrad");
    node.is_built_in = accumulates || (!node.name.empty() && isdigit((unsigned char)node.name.back()));
    std::lock_guard guard(lock);
    const Forward &forward = forward_of(function.forwardThreadId(), function.seqNr());
    if (forward.thread == function.forwardThreadId() && forward.sequence == Word(function.seqNr()))
        node.forward = forward.stack;
    else if (!accumulates) node.forward = nullptr;
    return call;
}

static std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction &function) {
    if (pauses || is_in_operation || !is_open) return nullptr;
    if (function.scope() == at::RecordScope::BACKWARD_FUNCTION) return start_node(function);
    const Operator *called = operator_of(function);
    if (!called) return nullptr;
    if (!called->has_schema || called->parameters.size() != function.inputs().size()) {
        // An autograd.Function of the program's.
        if (function.seqNr() >= 0) note_forward(function.seqNr(), function.seqNr() + 1, current_stack());
        return nullptr;
    }
    auto call = std::make_unique<OperatorCall>();
    call->called = called;
    if (!(called->rules & SKIPPED)) {
        call->record.reset(new Record{Record::OPERATION, ++serials, called});
        if (!read_arguments(*call, function.inputs())) return call->record.reset(), std::move(call);
        if (*ranges_matter) call->record->ranges = ask_python("s", "ranges");
        if (*is_listening && call->record->ranges >= 0 && !(called->rules & (CUSTOM | ALLOCATES)))
            call->shows_results = show_arguments(function);
        if (call->record->ranges >= 0 && !(called->rules & (FILTERED_OUT | FILLED_ELSEWHERE)))
            scan(*call, to_scan(call->record->inputs, READ | WRITTEN), Scans::ALWAYS);
    }
    is_in_operation = call->is_outermost = !(called->rules & CUSTOM);
    return call;
}

static void finish_operation(OperatorCall &call, const at::RecordFunction &function) {
    Record *record = call.record.get();
    long rules = call.called->rules;
    bool is_wanted = false;
    bool has_failed = std::uncaught_exceptions();
    if (record && !has_failed) {
        if (call.shows_results) show_results(function);
        read_results(call, function.outputs());
        if (!record->outputs.empty() || rules & FILLED_ELSEWHERE) follow_storages(*record);
        if (record->ranges >= 0 && !(rules & (ALLOCATES | FILLED_ELSEWHERE | FILTERED_OUT)))
            is_wanted = scan_after(call);
        if (is_wanted && record->outputs.empty()) follow_storages(*record);
    }
    Word sequence = at::sequence_number::peek();
    const Stack *stack = nullptr;
    // PyTorch's own nodes call no Python, unless they compute a checkpoint again. They need not wait for the GIL.
    bool has_python = !(node.is_running && node.is_built_in) || c10::GradMode::is_enabled();
    if (has_python && !has_failed && (is_wanted || sequence > call.sequence)) is_wanted &= !!(stack = current_stack());
    if (sequence > call.sequence)
        note_forward(call.sequence, sequence, stack && !stack->empty() ? stack : node.forward);
    if (!record || (!is_wanted && record->scans.launched.empty())) return;

    bool needed_scans = checked_type == c10::kCPU || !record->scans.launched.empty() || record->coverage != CHECKED;
    if (is_wanted && needed_scans && !has_stated[record->coverage].exchange(true))
        ask_python("si", "state_coverage", int(record->coverage));
    record->is_dropped = !is_wanted || record->coverage != CHECKED, record->stack = stack;
    record->time_ns = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    if (node.is_running || (stack && stack->empty())) record->node = node.name, record->forward = node.forward;
    bool must_wait = waits_for_scans && !record->scans.launched.empty(), is_any_ready;
    int device = must_wait ? record->scans.launched[0].tensors[0]->device.index() : 0;
    if (std::lock_guard guard(lock); true) waiting.push_back(std::move(call.record)), is_any_ready = advance();
    if (must_wait) ask_python("si", "wait", device);
    else if (is_any_ready) ask_python("s", "poll");
}

static void on_end(const at::RecordFunction &function, at::ObserverContext *context) {
    if (!context) return;
    if (function.scope() == at::RecordScope::BACKWARD_FUNCTION) {
        if (const Node &outer = static_cast<NodeCall *>(context)->outer; outer.is_running) node = outer;
        else node.is_running = false;
        return;
    }
    auto &call = *static_cast<OperatorCall *>(context);
    if (call.is_outermost) is_in_operation = false;
    if (is_open) finish_operation(call, function);
}

static void forget_records() {
    for (auto &storage : held) storage->is_held = false;
    waiting.clear(), ready.clear(), held.clear();
    for (auto &flag : has_stated) flag = false;
}

#pragma GCC visibility push(default)
extern "C" {

void laneprobe_open(void *entry, int is_for_gpus, const int *ranges_flag, const int *listening_flag, int waits) {
    [[maybe_unused]] static int registered =
        pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); }, [] { forget_records(), lock.unlock(); });
    Py_IncRef(python_entry = entry);
    checked_type = is_for_gpus ? c10::kCUDA : c10::kCPU, ranges_matter = ranges_flag, waits_for_scans = waits;
    is_listening = listening_flag;
    // The rules depend on the run's filters. A call that is under way may still point to the old ones.
    if (std::lock_guard guard(lock); true)
        operators.swap(*new std::unordered_map<std::string, Operator>), forget_records();
    for (auto &flag : has_asked) flag = false;
    is_open = true;
    at::RecordFunctionCallback callbacks(on_start, on_end);
    callbacks.needsInputs(true).needsOutputs(true).scopes(
        {at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION});
    callback = at::addGlobalCallback(callbacks);
}

void laneprobe_close() {
    if (is_open.exchange(false)) at::removeCallback(callback);
}

// Sets or clears a reason to pause this thread, and gives whether it was set.
int laneprobe_pause(unsigned reason, int is_paused) {
    return std::exchange(pauses, is_paused ? pauses | reason : pauses & ~reason) & reason;
}

void laneprobe_add_gpu(int device, const Gpu *gpu) {
    Scanner *scanner = new Scanner{*gpu};
    for (unsigned slot = SLOTS; slot--;) scanner->free_slots.push_back(slot);
    scanners[device] = scanner;
}

Word laneprobe_posted_bytes() { return SLOTS * sizeof(Slot); }

// The JSON of the next record that is ready, or null. It lasts until the next call.
const char *laneprobe_next_record() {
    static auto &taken = *new std::string;
    std::lock_guard guard(lock);
    if (ready.empty() && !advance()) return nullptr;
    taken = std::move(ready.front()), ready.pop_front();
    return taken.c_str();
}
}
