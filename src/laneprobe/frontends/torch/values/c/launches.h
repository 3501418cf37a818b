// The tensors of checked Triton launches. A warm launch gives them as a tuple, which Python would take long to read.

enum { NAME_BITS = 20 };  // As in histories.py.

typedef c10::SmallVector<at::TensorBase, 16> Tensors;
typedef c10::SmallVector<Word, 128> Words;

static Word latest_launch;  // Its serial number.

// Raises unless each item is a plain tensor. `kind` is torch.Tensor.
static bool unpack(void *kind, void *items, Tensors &tensors) {
    static void *name = PyUnicode_InternFromString("_cdata");
    for (long at = 0, count = PyTuple_Size(items); at < count; at++) {
        void *item = PyTuple_GetItem(items, at);
        void *address = PyObject_IsInstance(item, kind) > 0 ? PyObject_GetAttr(item, name) : nullptr;
        if (address) {
            auto *own = (c10::TensorImpl *)PyLong_AsVoidPtr(address);
            tensors.emplace_back(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(own));
            Py_DecRef(address);
        }
        if (!address || !is_plain(tensors.back())) return PyErr_SetString(PyExc_TypeError, "no plain tensor"), false;
    }
    return true;
}

static c10::StorageImpl *storage_in(const at::TensorBase &tensor) {
    return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

static Word start_of(c10::StorageImpl *storage) { return (Word)storage->_mutable_data_ptr_no_checks().get(); }

static void *as_bytes(const Words &words) {
    return PyBytes_FromStringAndSize((const char *)words.data(), words.size() * sizeof(Word));
}

// The launch writes to the storages that follow the first `reads`. Needs the lock held.
static void note_launch(Word dispatch, c10::StorageImpl **given, int count, int reads) {
    std::unique_ptr<Record> record(new Record{Record::LAUNCH, dispatch});
    latest_launch = ++serials;
    for (int at = 0; at < count; at++) {
        const c10::DataPtr &memory = given[at]->_mutable_data_ptr_no_checks();
        Tensor tensor{
            "", -1, at < reads ? READ : WRITTEN, c10::kByte, memory.device(), nullptr, (const char *)memory.get()};
        Storage &storage = *(tensor.storage = storage_of(given[at]));
        if (at >= reads)
            storage.unwritten = 0, storage.writer = dispatch, storage.maker = "", storage.written_at = latest_launch;
        (at < reads ? record->inputs : record->outputs).push_back(std::move(tensor));
    }
    waiting.push_back(std::move(record));
    advance();
}

#pragma GCC visibility push(default)
extern "C" {

History *laneprobe_history(c10::StorageImpl *storage) {
    std::lock_guard guard(lock);
    return &storage_of(storage)->history;
}

void laneprobe_note_launch(Word dispatch, c10::StorageImpl **given, int count, int reads) {
    std::lock_guard guard(lock);
    note_launch(dispatch, given, count, reads);
}

// Bytes that are equal if the tensors differ only in where their storages lie.
void *laneprobe_read_layouts(void *kind, void *items) {
    Tensors tensors;
    Words words;
    if (!unpack(kind, items, tensors)) return nullptr;
    for (const at::TensorBase &tensor : tensors) {
        Word first = 0;
        while (start_of(storage_in(tensors[first])) != start_of(storage_in(tensor))) first++;
        words.append({first, storage_in(tensor)->nbytes(), Word(tensor.storage_offset()), Word(tensor.scalar_type()),
                      Word(tensor.dim())});
        words.append(tensor.sizes().begin(), tensor.sizes().end());
        words.append(tensor.strides().begin(), tensor.strides().end());
    }
    return as_bytes(words);
}

// Notes a launch, also in the histories. `is_written` has a byte for each tensor.
// It gives three words for each: the start of its storage, and the writer and the previous launch of that until now.
void *laneprobe_note_tensors(void *kind, void *items, const char *is_written, Word launch) {
    Tensors tensors;
    Words before;
    c10::SmallVector<c10::StorageImpl *, 32> given;
    c10::SmallVector<std::pair<History *, Word>, 16> histories;
    if (!unpack(kind, items, tensors)) return nullptr;
    std::unique_lock guard(lock);
    for (const at::TensorBase &tensor : tensors) {
        History &history = storage_of(given.emplace_back(storage_in(tensor)))->history;
        Word version = tensor.is_inference() ? 0 : tensor.unsafeGetTensorImpl()->version_counter().current_version();
        histories.emplace_back(&history, version);
        before.append({start_of(given.back()), history.version == version ? history.writer : 0, history.previous});
    }
    for (size_t at = 0; at < tensors.size(); at++) {
        auto [history, version] = histories[at];
        history->previous = launch;
        if (!is_written[at]) continue;
        history->writer = launch, history->version = version;
        given.push_back(storage_in(tensors[at]));
    }
    note_launch(launch >> NAME_BITS, given.data(), given.size(), tensors.size());
    guard.unlock();
    return as_bytes(before);
}
}
#pragma GCC visibility pop
