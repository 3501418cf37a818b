// Has tensors scanned: on a GPU by a launch in the operation's stream, which nobody waits for, or else at once.

// A GPU, as gpus.py fills it in. CUDA and HIP have the same functions under other names.
struct Gpu {
    int (*launch)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,
                  void **);
    int (*is_capturing)(void *, int *);
    int (*current_stream)(int, void **);
    int (*enter_context)(void *);  // Null for HIP.
    void *context, *function;
    Slot *posted, *posted_on_device;
};

enum { MOST_DEVICES = 128, BLOCK_BYTES = 1 << 14, MOST_BLOCKS = 1024, MOST_WAITING_BLOCKS = 256 };

// Whether an operation was checked, or why not. observer.py has the same list.
enum Coverage { CHECKED, IN_GRAPH, NOT_QUEUED, COVERAGES };

struct Scanner {
    Gpu gpu;
    std::vector<unsigned> free_slots;  // `lock` guards it.
};
static std::atomic<Scanner *> scanners[MOST_DEVICES];

// One launch, and the tensors that its results belong to.
struct Scan {
    Scanner *scanner;
    unsigned slot;
    c10::SmallVector<Tensor *, SPANS> tensors;

    bool has_finished() const { return __atomic_load_n(&scanner->gpu.posted[slot].progress, __ATOMIC_ACQUIRE); }

    // Needs the lock held.
    void collect() const {
        Slot &posted = scanner->gpu.posted[slot];
        for (size_t at = 0; at < tensors.size(); at++)
            memcpy(tensors[at]->tally, posted.tallies[at], sizeof posted.tallies[at]);
        posted = {};
        scanner->free_slots.push_back(slot);
    }
};

static void scan_on_host(Tensor &tensor, bool counts_ones) {
    Span span = span_of(tensor, counts_ones);
    if ((tensor.is_scanned = span.count)) tally_share(span, 0, 1, tensor.tally);
}

// The scans of one operation. Its inputs matter only if its outputs hold something, so their scan waits for an alarm.
class Scans {
  public:
    enum Kind { ALWAYS, RAISING_ALARM, ON_ALARM };
    std::vector<Scan> launched;

    // Whether the device's current stream can take scans now. A graph that captured them would report nothing.
    Coverage open(c10::Device on) {
        scanner = scanners[(device = on).index()];
        if (!scanner || scanner->gpu.current_stream(device.index(), &stream)) return NOT_QUEUED;
        int is_capturing = 0;
        return stream && (scanner->gpu.is_capturing(stream, &is_capturing) || is_capturing) ? IN_GRAPH : CHECKED;
    }

    // Whether all were queued. If its last tensors are `late`, the list must fit into one launch.
    bool add(const std::vector<Tensor *> &tensors, Kind kind, Word serial, bool counts_ones, unsigned late) {
        for (size_t first = 0; first < tensors.size(); first += SPANS) {
            Scan scan{scanner};
            Job job{scanner->gpu.posted_on_device, serial, 0, 0, kind == RAISING_ALARM, kind == ON_ALARM, {}, late};
            Word bytes = 0;
            for (size_t at = first; at < tensors.size() && at < first + SPANS; at++) {
                tensors[at]->is_scanned = (job.spans[at - first] = span_of(*tensors[at], counts_ones)).count;
                scan.tensors.push_back(tensors[at]);
                if (at + late < tensors.size()) bytes = larger(bytes, tensors[at]->bytes);
            }
            if (std::lock_guard guard(lock); scanner->free_slots.empty()) return false;
            else job.slot = scan.slot = scanner->free_slots.back(), scanner->free_slots.pop_back();
            job.alarm_slot = launched.empty() ? job.slot : launched[0].slot;
            Word blocks = std::min<Word>(bytes / BLOCK_BYTES + 1, kind == ON_ALARM ? MOST_WAITING_BLOCKS : MOST_BLOCKS);
            if (!start(job, blocks, scan.tensors.size() - late)) {
                std::lock_guard guard(lock);
                return scanner->free_slots.push_back(scan.slot), false;
            }
            launched.push_back(std::move(scan));
        }
        return true;
    }

  private:
    c10::Device device{c10::kCPU};
    Scanner *scanner = nullptr;
    void *stream = nullptr;

    bool start(Job &job, unsigned blocks, unsigned spans) {
        const Gpu &gpu = scanner->gpu;
        c10::DeviceGuard guard(device);
        void *parameters[] = {&job};
        auto launch = [&] {
            return !gpu.launch(gpu.function, blocks, spans, 1, THREADS, 1, 1, 0, stream, parameters, nullptr);
        };
        // A thread that has made no call of CUDA's runtime yet has no context.
        return launch() || (gpu.enter_context && !gpu.enter_context(gpu.context) && launch());
    }
};
