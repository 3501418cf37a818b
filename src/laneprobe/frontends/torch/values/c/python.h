// The observer's side of Python: calls of observer.py, and the stack of the program's thread.

// From Python's stable interface, declared here so that its headers need not be installed.
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int);
void *PyEval_GetFrame(), *PyFrame_GetBack(void *), *PyFrame_GetCode(void *);
int PyFrame_GetLineNumber(void *);
__attribute__((weak)) int PyFrame_GetLasti(void *);  // Since Python 3.11.
void Py_IncRef(void *), Py_DecRef(void *);
void *PyObject_CallFunction(void *, const char *, ...);
long PyLong_AsLong(void *);
void PyErr_Fetch(void **, void **, void **), PyErr_Restore(void *, void *, void *);
long PyTuple_Size(void *);
void *PyTuple_GetItem(void *, long), *PyObject_GetAttr(void *, void *), *PyLong_AsVoidPtr(void *);
void *PyUnicode_InternFromString(const char *), *PyBytes_FromStringAndSize(const char *, long);
int PyObject_IsInstance(void *, void *);
void PyErr_SetString(void *, const char *);
extern void *PyExc_TypeError;
int Py_AddPendingCall(int (*)(void *), void *);
}

// The reasons why a thread's operations are not observed, one bit each. observer.py has the others.
enum { IN_CALLBACK = 1 };
static thread_local unsigned pauses;
static void *python_entry;

struct HoldingGil {
    int state = PyGILState_Ensure();
    ~HoldingGil() { PyGILState_Release(state); }
};

// PyTorch swallows what an observer raises. So Ctrl-C and --stop-at-fault are raised again in the main thread.
static void raise_later() {
    struct Error {
        void *kind, *value, *traceback;
    };
    Error *error = new Error;
    PyErr_Fetch(&error->kind, &error->value, &error->traceback);
    auto raise = [](void *pending) {
        std::unique_ptr<Error> error((Error *)pending);
        PyErr_Restore(error->kind, error->value, error->traceback);
        return -1;
    };
    Py_AddPendingCall(raise, error);
}

// Calls the method of observer.py that the first argument names. It gives -1 if that raised. Needs no lock held.
template <class... Arguments> static long ask_python(const char *format, Arguments... arguments) {
    HoldingGil gil;
    unsigned outer = std::exchange(pauses, pauses | IN_CALLBACK);
    void *result = PyObject_CallFunction(python_entry, format, arguments...);
    pauses = outer;
    if (!result) return raise_later(), -1;
    long answer = PyLong_AsLong(result);
    Py_DecRef(result);
    return answer;
}

// What a frame means for a stack. stacks.py has the same list.
enum FrameRole { HIDDEN, OF_TORCH, OF_LIBRARY, KEPT, ENGINE, COMPILER };
enum { MOST_FRAMES = 24 };

// Pairs of a code object's address and an instruction, or in Python 3.10 a line, innermost first.
// Each distinct stack is kept once.
typedef std::vector<uintptr_t> Stack;

// The GIL guards both. Python keeps each code object alive.
static auto &frame_roles = *new std::unordered_map<void *, long>;
static auto &known_stacks = *new std::set<Stack>;

// The frames worth showing, up to the call that started a backward pass. It is null within PyTorch's compiler.
static const Stack *current_stack() {
    HoldingGil gil;
    Stack stack;
    long role = HIDDEN, deepest = HIDDEN;
    void *frame = PyEval_GetFrame();
    for (Py_IncRef(frame); frame && role < ENGINE;) {
        void *code = PyFrame_GetCode(frame), *caller = PyFrame_GetBack(frame);
        auto known = frame_roles.find(code);
        role = known != frame_roles.end() ? known->second : ask_python("sO", "frame_role", code);
        if (known == frame_roles.end() && role >= 0) frame_roles[code] = role;
        if (role <= KEPT && (role == KEPT || role > deepest) && stack.size() < 2 * MOST_FRAMES) {
            stack.insert(stack.end(),
                         {(uintptr_t)code, uintptr_t(PyFrame_GetLasti ? std::max(PyFrame_GetLasti(frame), 0)
                                                                      : PyFrame_GetLineNumber(frame))});
            deepest = role;
        }
        Py_DecRef(code), Py_DecRef(std::exchange(frame, caller));
    }
    Py_DecRef(frame);
    return role == COMPILER ? nullptr : &*known_stacks.insert(std::move(stack)).first;
}
