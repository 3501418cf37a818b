// Shows the tensors of operations to ../../unwritten.py, while that watches any storage.

extern "C" {
void *PyList_New(ssize_t), *Py_BuildValue(const char *, ...);
int PyList_Append(void *, void *);
}
void *THPVariable_Wrap(const at::TensorBase &);

static const int *is_listening;

static void *as_python(const c10::IValue &value);

template <class Values> static void *as_python_list(const Values &values) {
    void *list = PyList_New(0);
    for (const c10::IValue &value : values)
        if (void *item = as_python(value); list && item) PyList_Append(list, item), Py_DecRef(item);
    return list;
}

// A tensor is given as a new alias, since a Python object of its own would fix its class. Needs the GIL.
static void *as_python(const c10::IValue &value) {
    if (value.isList()) return as_python_list(value.toListRef());
    if (value.isInt() || value.isDouble() || value.isBool()) return Py_BuildValue("d", value.toScalar().toDouble());
    if (!value.isTensor() || !value.toTensor().defined()) return Py_BuildValue("");
    const at::TensorBase &tensor = value.toTensor();
    if (!is_plain(tensor) || tensor.key_set().has(c10::DispatchKey::Python)) return Py_BuildValue("");
    // A dispatch mode would see the alias being made.
    c10::impl::ExcludeDispatchKeyGuard without_modes(c10::DispatchKey::Python);
    return THPVariable_Wrap(tensor.variable_data());
}

// Gives whether Python wants the results too.
static bool show_arguments(const at::RecordFunction &function) {
    HoldingGil gil;
    void *arguments = as_python_list(function.inputs());
    return ask_python("sssN", "before", function.name(), function.overload_name(), arguments) > 0;
}

static void show_results(const at::RecordFunction &function) {
    HoldingGil gil;
    ask_python("sN", "after", as_python_list(function.outputs()));
}
