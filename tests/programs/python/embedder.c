/* embedder LIBPYTHON ARGUMENT...: loads Python only once it is sent a line. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments)
{
    puts("ready");
    fflush(stdout);
    getchar();
    int (*python_main)(int, char **) = dlsym(dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL), "Py_BytesMain");
    return python_main(count - 1, arguments + 1);
}
