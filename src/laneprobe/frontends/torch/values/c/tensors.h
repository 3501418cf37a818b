// What the observer keeps of a tensor and of its storage. It keeps neither alive.

// histories.py explains it. The GIL guards it.
struct History {
    Word previous, writer, version;
};

// `lock` guards all else that changes in it.
struct Storage {
    c10::weak_intrusive_ptr<c10::StorageImpl> reference;
    Word number;  // The serial number at which it was first seen.
    Word unwritten = 0;  // Its bytes that nothing is known to have written.
    bool was_empty = false;  // It came from `torch.empty`, so a NaN in it may be what the memory held before.
    bool is_held = false;  // lineage.py follows a value in it.
    Word writer = 0;  // The dispatch that last wrote to it, unless an operation has since.
    Word written_at = 0;  // The serial number at that time.
    const char *maker = "";  // The operator that last wrote to it.
    History history = {};
};

enum Use { READ = 1, WRITTEN = 2 };

struct Tensor {
    const char *argument;
    int position;  // In a list, or -1.
    unsigned use;
    c10::ScalarType dtype;
    c10::Device device;
    c10::StorageImpl *implementation;  // Only for the time of the operation.
    const char *start;
    Word offset, bytes, storage_bytes;
    c10::SmallVector<int64_t, 5> sizes, strides;
    std::shared_ptr<Storage> storage;
    Word writer = 0;
    const char *maker = "";
    bool was_empty = false, may_be_unwritten = false, is_scanned = false;
    Word tally[TALLY_WORDS] = {};

    bool has_infinities() const { return tally[POSITIVE] || tally[NEGATIVE]; }
    bool holds_any() const { return tally[NANS] || has_infinities(); }
};

static std::mutex lock;
static std::atomic<Word> serials;
static auto &storages = *new std::unordered_map<c10::StorageImpl *, std::shared_ptr<Storage>>;

// A weak reference keeps the address of a storage from being used again. Needs the lock held.
static std::shared_ptr<Storage> storage_of(c10::StorageImpl *implementation) {
    static size_t sweep_at = 1024;
    if (auto known = storages.find(implementation); known != storages.end()) return known->second;
    if (storages.size() >= sweep_at) {
        std::erase_if(storages, [](auto &entry) { return entry.second->reference.expired(); });
        sweep_at = 1024 + 2 * storages.size();
    }
    c10::weak_intrusive_ptr<c10::StorageImpl> reference(
        c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(implementation));
    return storages[implementation] = std::shared_ptr<Storage>(new Storage{std::move(reference), ++serials});
}

// Whether it is an array in memory of its own. Sparse and nested tensors are not, nor are those that wrap others.
static bool is_plain(const at::TensorBase &tensor) {
    using Key = c10::DispatchKey;
    static const c10::DispatchKeySet wrappers(
        {Key::Functionalize, Key::FuncTorchBatched, Key::FuncTorchGradWrapper, Key::Batched, Key::ZeroTensor});
    const c10::TensorImpl *own = tensor.unsafeGetTensorImpl();
    if (!own->key_set().has(Key::Dense) || own->key_set().raw_repr() & wrappers.raw_repr()) return false;
    if (own->is_nested() || own->has_symbolic_sizes_strides() || !own->unsafe_storage()) return false;
    const c10::DataPtr &memory = own->unsafe_storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
    if (!memory.device().is_cpu() && !memory.device().is_cuda()) return false;
    // FSDP frees the storage of a tensor that keeps its shape.
    return tensor.numel() ? memory.get() != nullptr : !own->key_set().has(Key::Python);
}

static Tensor described(const at::TensorBase &tensor, const char *argument, int position, unsigned use) {
    c10::StorageImpl *storage = tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
    const c10::DataPtr &memory = storage->_mutable_data_ptr_no_checks();
    Word offset = tensor.storage_offset() * tensor.itemsize(), bytes = tensor.numel() ? tensor.itemsize() : 0;
    for (int axis = 0; axis < tensor.dim(); axis++) bytes *= tensor.strides()[axis] ? tensor.sizes()[axis] : 1;
    return {argument,
            position,
            use,
            tensor.scalar_type(),
            memory.device(),
            storage,
            (const char *)memory.get() + offset,
            offset,
            bytes,
            storage->nbytes(),
            {tensor.sizes().begin(), tensor.sizes().end()},
            {tensor.strides().begin(), tensor.strides().end()}};
}

// Its width is 0 for a type that holds no NaN. A complex number is two of its parts.
static Format format_of(c10::ScalarType dtype) {
    using Type = c10::ScalarType;
    auto ieee = [](unsigned width, unsigned fraction) {
        Word sign = 1ull << (8 * width - 1), infinity = sign - (1ull << fraction), one = infinity >> 1 & infinity;
        auto repeated = [width](Word bits) {
            return unsigned(width == 8 ? bits >> 32 : bits * (width == 4 ? 1 : width == 2 ? 0x10001 : 0x1010101));
        };
        return Format{infinity,       infinity - 1, 0, one, repeated(infinity), repeated(1ull << fraction),
                      repeated(sign), width};
    };
    switch (dtype) {
    case Type::Double:
    case Type::ComplexDouble: return ieee(8, 52);
    case Type::Float:
    case Type::ComplexFloat: return ieee(4, 23);
    case Type::Half:
    case Type::ComplexHalf: return ieee(2, 10);
    case Type::BFloat16: return ieee(2, 7);
    case Type::Float8_e5m2: return ieee(1, 2);
    case Type::Float8_e4m3fn: return {0, 0x7E, 0, 0, 0x7F7F7F7F, 0x01010101, 0x80808080, 1};
    case Type::Float8_e4m3fnuz:
    case Type::Float8_e5m2fnuz: return {0, 0x7F, 0x80, 0, 0, 0, 0, 1};
    default: return {};
    }
}

static bool has_floats(const Tensor &tensor) { return tensor.bytes && format_of(tensor.dtype).width; }

// It has no elements if the tensor has too many axes that cannot be merged.
static Span span_of(const Tensor &tensor, bool counts_ones) {
    Span span{tensor.start, 1, 0, {}, {}, format_of(tensor.dtype)};
    if (!counts_ones) span.format.one = 0;
    Word size = c10::elementSize(tensor.dtype);
    c10::SmallVector<std::pair<Word, Word>, 8> axes{{span.format.width, size / span.format.width}};
    for (size_t axis = 0; axis < tensor.sizes.size(); axis++)
        axes.emplace_back(tensor.strides[axis] * size, tensor.sizes[axis]);
    std::sort(axes.begin(), axes.end());
    for (auto [stride, length] : axes) {
        if (!stride || length == 1) continue;
        span.count *= length;
        if (span.axes && span.sizes[span.axes - 1] * span.strides[span.axes - 1] == stride)
            span.sizes[span.axes - 1] *= length;
        else if (span.axes == MOST_AXES) return {};
        else span.sizes[span.axes] = length, span.strides[span.axes++] = stride;
    }
    span.axes = larger(span.axes, 1);
    return span;
}
