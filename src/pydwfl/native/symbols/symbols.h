/* A file's function symbols, sorted by address. Every pointer is borrowed for the life of the index. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *data;
    size_t size;
} pd_file_area;

typedef struct {
    pd_file_area entries;
    pd_file_area names;
    pd_file_area versions; /* .gnu.version; may be empty */
    bool exports_only;     /* unlisted functions may follow a symbol that has no size */
} pd_symbol_table;

typedef struct {
    bool is_64_bit;
    bool is_big_endian;
    uint64_t pc_mask;
    const uint64_t *code; /* the start and end of each executable section */
    size_t code_count;
    pd_file_area descriptors; /* where function symbols point, in an ABI with function descriptors */
    uint64_t descriptors_address;
    pd_symbol_table tables[2];
} pd_symbol_file;

/* A decoded Elf32_Sym or Elf64_Sym. The fields are equally wide so that Python can read them as columns. */
typedef struct {
    uint64_t name, value, size, section, type, binding;
} pd_symbol_entry;

/* Decodes one entry, which the table must hold. */
pd_symbol_entry pd_symbols_entry(const uint8_t *table, uint32_t number, bool is_64_bit, bool is_big_endian);
/* Returns how many entries the file's first table has, and decodes as many of them as there is room for. */
size_t pd_symbols_decode(const pd_symbol_file *file, pd_symbol_entry *entries, size_t room);

typedef struct pd_symbol_index pd_symbol_index;

/* NULL if there is no memory. */
pd_symbol_index *pd_symbols_create(const pd_symbol_file *file);
void pd_symbols_destroy(pd_symbol_index *index);

/* For each address, the id of the symbol that covers it, or 0. */
void pd_symbols_find(const pd_symbol_index *index, const uint64_t *addresses, size_t count, uint32_t *ids);
/* The ids of the symbols that start where this one does are consecutive. Gives the first, and returns how many. */
uint32_t pd_symbols_aliases(const pd_symbol_index *index, uint32_t id, uint32_t *first);
/* Gives each symbol's start and size, and the names, each ending in a NUL. Returns how much room those need,
 * and leaves out any that do not fit. The ids must come from pd_symbols_find, and not be 0. */
size_t pd_symbols_describe(const pd_symbol_index *index, const uint32_t *ids, size_t count, uint64_t *starts,
                           uint64_t *sizes, char *names, size_t room);
