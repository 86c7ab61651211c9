/* Runs the script on standard input in Duktape, again and again. */
#include <stdio.h>

#include "duktape.h"

int main(void)
{
    static char script[1 << 16];
    if (!fread(script, 1, sizeof script - 1, stdin))
        return 1;
    for (;;) {
        duk_context *context = duk_create_heap_default();
        if (duk_peval_string(context, script))
            return fprintf(stderr, "%s\n", duk_safe_to_string(context, -1));
        duk_destroy_heap(context);
    }
}
