// The records of operations and launches. They wait in order for their scans, and those that matter go on as JSON.

struct Operator {
    struct Parameter {
        std::string name;
        bool is_written, is_out;
    };
    std::string name;
    bool has_schema = false;
    long rules = 0;
    std::vector<Parameter> parameters;
    mutable bool has_given_any = false;  // A NaN or an infinity. `lock` guards it.
};

// The operation that made a node of the backward pass.
struct Forward {
    Word thread, sequence;
    const Stack *stack;
};

struct Record {
    enum Kind { OPERATION, LAUNCH, RELEASE } kind;
    Word number = 0;  // The operation's serial number, the dispatch, or the number of the storage that was freed.
    const Operator *called = nullptr;
    Word time_ns = 0;
    long ranges = 0;
    const Stack *stack = nullptr, *forward = nullptr;
    std::string node;
    bool is_given_nan = false, is_given_infinity = false, is_dropped = false;
    Coverage coverage = CHECKED;
    // Scans point into these, and a deque does not move its elements.
    std::deque<Tensor> inputs, outputs;
    Scans scans;
};

static auto &waiting = *new std::deque<std::unique_ptr<Record>>;
static auto &ready = *new std::deque<std::string>;
static auto &held = *new std::vector<std::shared_ptr<Storage>>;

template <class Numbers> static std::string json_list(const Numbers &numbers) {
    std::string text = "[";
    for (auto number : numbers) text += (text.size() > 1 ? "," : "") + std::to_string(number);
    return text + "]";
}

static std::string json_text(std::string text) {
    std::erase_if(text, [](unsigned char letter) { return letter < ' ' || letter == '"' || letter == '\\'; });
    return '"' + text + '"';
}

// The fields of `Tensor` in records.py.
static std::string json_of(const std::deque<Tensor> &tensors) {
    std::string text = "[";
    for (const Tensor &tensor : tensors) {
        Word numbers[] = {tensor.storage ? tensor.storage->number : 0,
                          (Word)tensor.start - tensor.offset,
                          tensor.offset,
                          c10::elementSize(tensor.dtype),
                          tensor.bytes >= tensor.storage_bytes,
                          tensor.use,
                          tensor.writer,
                          tensor.was_empty,
                          tensor.may_be_unwritten,
                          tensor.is_scanned};
        text +=
            (text.size() > 1 ? ",[" : "[") + json_text(tensor.argument) + "," + std::to_string(tensor.position) + ",";
        text += json_text(c10::toString(tensor.dtype)) + "," + json_text(tensor.maker) + "," + json_list(tensor.sizes);
        text += "," + json_list(tensor.strides) + "," + json_list(tensor.tally) + "," + json_list(numbers).substr(1);
    }
    return text + "]";
}

static std::string json_of(const Record &record) {
    Word numbers[] = {record.number, record.time_ns, (Word)record.ranges, record.is_given_nan,
                      record.is_given_infinity};
    std::string text = "[" + std::to_string(record.kind) + "," + json_of(record.inputs) + "," + json_of(record.outputs);
    text += "," + json_text(record.called ? record.called->name : "") + "," + json_text(record.node);
    for (const Stack *stack : {record.stack, record.forward}) text += "," + (stack ? json_list(*stack) : "[]");
    return text + "," + json_list(numbers).substr(1);
}

// Whether its results hold more than the infinities of an input. So a mask of constants never reaches Python.
static bool gives_new_values(const Record &record) {
    bool passes_on = record.is_given_infinity;
    for (const Tensor &input : record.inputs)
        passes_on |= input.is_scanned ? input.has_infinities() : has_floats(input);
    for (const Tensor &output : record.outputs)
        if (output.tally[NANS] || (output.has_infinities() && !(passes_on && record.outputs.size() == 1))) return true;
    return false;
}

// Whether lineage.py needs it. If so, this notes the storages that it will follow from now on.
static bool matters(const Record &record) {
    if (record.is_dropped) return false;
    bool is_needed = record.kind == Record::RELEASE || (record.called && record.called->rules & ALWAYS_TOLD);
    for (auto *tensors : {&record.inputs, &record.outputs})
        for (const Tensor &tensor : *tensors) is_needed |= tensor.storage && tensor.storage->is_held;
    if (!is_needed && !gives_new_values(record)) return false;
    for (auto *tensors : {&record.inputs, &record.outputs})
        for (const Tensor &tensor : *tensors)
            if (tensor.storage && tensor.holds_any() && !std::exchange(tensor.storage->is_held, true))
                held.push_back(tensor.storage);
    return true;
}

// Takes the records whose scans have finished, and says whether any is ready for Python. Needs the lock held.
static bool advance() {
    static unsigned calls;
    // A release follows every record that names the storage. Most calls skip the search if many are held.
    if (++calls % (held.size() / 32 + 1) == 0)
        std::erase_if(held, [](auto &storage) {
            if (!storage->reference.expired()) return false;
            return waiting.emplace_back(new Record{Record::RELEASE, storage->number}), true;
        });
    for (; !waiting.empty(); waiting.pop_front()) {
        const std::vector<Scan> &scans = waiting.front()->scans.launched;
        if (!std::all_of(scans.begin(), scans.end(), [](const Scan &scan) { return scan.has_finished(); })) break;
        for (const Scan &scan : scans) scan.collect();
        for (const Tensor &output : waiting.front()->outputs)
            if (output.holds_any()) waiting.front()->called->has_given_any = true;
        if (matters(*waiting.front())) ready.push_back(json_of(*waiting.front()));
    }
    return !ready.empty();
}
