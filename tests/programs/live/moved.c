/* Runs code that is not where its file is. The argument is "spin", "wait" or "crash". $HOW is "program", "library",
 * "memfd", or an offset in the zip $FILE. With -DLIBRARY, this is the library that most of those call into. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

typedef void Function(void (*)(void));
enum { PAGE = 4096 };

#ifdef LIBRARY
#define NAME(name) library_##name
#else
#define NAME(name) program_##name
#endif

/* These two have a page to themselves. */
__attribute__((noinline, aligned(PAGE), section("moved"))) static void NAME(inner)(void (*action)(void))
{
    action();
    __asm__ volatile("");
}

__attribute__((noinline, section("moved"))) void NAME(outer)(void (*action)(void))
{
    NAME(inner)(action);
    __asm__ volatile("");
}

#ifndef LIBRARY
static void spin(void)
{
    for (volatile long i = 0; i < 50000000; i++)
        continue;
}

static void wait_for_line(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    __asm__ volatile("");
}

static void crash(void)
{
    *(volatile int *)8 = 0;
}

static Function *copied(Function *function)
{
    static char bytes[PAGE];
    char *page = (char *)((size_t)function & -PAGE);
    memcpy(bytes, page, PAGE);
    mmap(page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(page, bytes, PAGE);
    mprotect(page, PAGE, PROT_READ | PROT_EXEC);
    return function;
}

static Function *from_memfd(const char *file)
{
    char path[32];
    int fd = memfd_create(basename(file), 0);
    sendfile(fd, open(file, O_RDONLY), NULL, 1 << 24);
    sprintf(path, "/proc/self/fd/%d", fd);
    return dlsym(dlopen(path, RTLD_NOW), "library_outer");
}

/* The library's entry point is library_outer. */
static Function *from_zip(const char *file, long start)
{
    int fd = open(file, O_RDONLY);
    char *base = mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ElfW(Ehdr) *header = mmap(base, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, start);
    ElfW(Phdr) *load = (void *)(base + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++, load++)
        if (load->p_type == PT_LOAD && load->p_flags & PF_X)
            mmap(base + load->p_vaddr, load->p_filesz, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd,
                 start + load->p_offset);
    return (Function *)(base + header->e_entry);
}

int main(int count, char **words)
{
    const char *how = getenv("HOW"), *file = getenv("FILE"), *action = words[count - 1];
    Function *function = !strcmp(how, "program")   ? copied(program_outer)
                         : !strcmp(how, "library") ? copied(dlsym(RTLD_DEFAULT, "library_outer"))
                         : !strcmp(how, "memfd")   ? from_memfd(file)
                                                   : from_zip(file, atol(how));
    function(!strcmp(action, "spin") ? spin : !strcmp(action, "wait") ? wait_for_line : crash);
    return 0;
}
#endif
