/* Runs the kernel `second` of a code object, on an input that is one element short. */
#include <stddef.h>

int hipModuleLoad(void **module, const char *path);
int hipModuleGetFunction(void **function, void *module, const char *name);
int hipMalloc(void **pointer, size_t size);
int hipModuleLaunchKernel(void *function, int x, int y, int z, int width, int height, int depth, int lds, void *stream,
                          void **arguments, void **extra);

int main(int count, char **words) {
    void *module, *function, *in, *out, *arguments[] = {&in, &out};
    return hipModuleLoad(&module, words[1]) || hipModuleGetFunction(&function, module, "second") ||
           hipMalloc(&in, 63 * 128) || hipMalloc(&out, 256) ||
           hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, NULL, arguments, NULL);
}
