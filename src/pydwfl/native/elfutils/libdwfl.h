/* libdwfl's sessions, modules and unwinder. */
#pragma once
#include "elfutils/libdw_cfi.h"

typedef struct Dwfl Dwfl;
typedef struct Dwfl_Module Dwfl_Module;
typedef struct Dwfl_Thread Dwfl_Thread;
typedef struct Dwfl_Frame Dwfl_Frame;
typedef struct Dwfl_Line Dwfl_Line;
typedef struct Elf64_Shdr GElf_Shdr;

typedef struct {
    uint32_t st_name;
    uint8_t st_info;
    uint8_t st_other;
    uint16_t st_shndx;
    uint64_t st_value;
    uint64_t st_size;
} GElf_Sym;

typedef struct {
    int (*find_elf)(Dwfl_Module *, void **, const char *, Dwarf_Addr, char **, Elf **);
    int (*find_debuginfo)(Dwfl_Module *, void **, const char *, Dwarf_Addr, const char *, const char *,
                          uint32_t, char **);
    int (*section_address)(Dwfl_Module *, void **, const char *, Dwarf_Addr, const char *, uint32_t,
                           const GElf_Shdr *, Dwarf_Addr *);
    char **debuginfo_path;
} Dwfl_Callbacks;

typedef struct {
    int32_t (*next_thread)(Dwfl *, void *, void **);
    bool (*get_thread)(Dwfl *, int32_t, void *, void **);
    bool (*memory_read)(Dwfl *, Dwarf_Addr, Dwarf_Word *, void *);
    bool (*set_initial_registers)(Dwfl_Thread *, void *);
    void (*detach)(Dwfl *, void *);
    void (*thread_detach)(Dwfl_Thread *, void *);
} Dwfl_Thread_Callbacks;

Dwfl *dwfl_begin(const Dwfl_Callbacks *callbacks);
void dwfl_end(Dwfl *dwfl);
const char *dwfl_version(Dwfl *dwfl);
int dwfl_errno(void);
const char *dwfl_errmsg(int error);

Dwfl_Module *dwfl_report_elf(Dwfl *dwfl, const char *name, const char *path, int fd, Dwarf_Addr base,
                             bool add_p_vaddr);
Dwfl_Module *dwfl_report_offline(Dwfl *dwfl, const char *name, const char *path, int fd);
Dwfl_Module *dwfl_report_module(Dwfl *dwfl, const char *name, Dwarf_Addr start, Dwarf_Addr end);
void dwfl_report_begin(Dwfl *dwfl);
int dwfl_report_end(Dwfl *dwfl, int (*removed)(Dwfl_Module *, void *, const char *, Dwarf_Addr, void *), void *arg);
int dwfl_core_file_report(Dwfl *dwfl, Elf *core, const char *executable);
int dwfl_linux_proc_report(Dwfl *dwfl, int32_t pid);
int dwfl_linux_proc_find_elf(Dwfl_Module *module, void **userdata, const char *name, Dwarf_Addr base, char **path,
                             Elf **elf);
int dwfl_offline_section_address(Dwfl_Module *module, void **userdata, const char *name, Dwarf_Addr base,
                                 const char *section, uint32_t index, const GElf_Shdr *header,
                                 Dwarf_Addr *address);

ptrdiff_t dwfl_getmodules(Dwfl *dwfl, int (*callback)(Dwfl_Module *, void **, const char *, Dwarf_Addr, void *),
                          void *arg, ptrdiff_t offset);
Dwfl_Module *dwfl_addrmodule(Dwfl *dwfl, Dwarf_Addr address);
const char *dwfl_module_info(Dwfl_Module *module, void ***userdata, Dwarf_Addr *start, Dwarf_Addr *end,
                             Dwarf_Addr *dwarf_bias, Dwarf_Addr *symbol_bias, const char **main_file,
                             const char **debug_file);
Elf *dwfl_module_getelf(Dwfl_Module *module, Dwarf_Addr *bias);
Dwarf *dwfl_module_getdwarf(Dwfl_Module *module, Dwarf_Addr *bias);
Dwarf_CFI *dwfl_module_eh_cfi(Dwfl_Module *module, Dwarf_Addr *bias);
Dwarf_CFI *dwfl_module_dwarf_cfi(Dwfl_Module *module, Dwarf_Addr *bias);
int dwfl_module_build_id(Dwfl_Module *module, const uint8_t **bits, Dwarf_Addr *address);
int dwfl_module_getsymtab(Dwfl_Module *module);
const char *dwfl_module_getsym_info(Dwfl_Module *module, int index, GElf_Sym *symbol, Dwarf_Addr *address,
                                    uint32_t *section, Elf **elf, Dwarf_Addr *bias);
const char *dwfl_module_addrname(Dwfl_Module *module, Dwarf_Addr address);
Dwfl_Line *dwfl_module_getsrc(Dwfl_Module *module, Dwarf_Addr address);
const char *dwfl_lineinfo(Dwfl_Line *line, Dwarf_Addr *address, int *number, int *column, Dwarf_Word *mtime,
                          Dwarf_Word *length);

int dwfl_core_file_attach(Dwfl *dwfl, Elf *core);
int dwfl_linux_proc_attach(Dwfl *dwfl, int32_t pid, bool assume_ptrace_stopped);
int32_t dwfl_pid(Dwfl *dwfl);
int dwfl_getthreads(Dwfl *dwfl, int (*callback)(Dwfl_Thread *, void *), void *arg);
bool dwfl_attach_state(Dwfl *dwfl, Elf *elf, int32_t pid, const Dwfl_Thread_Callbacks *callbacks, void *arg);
int dwfl_getthread_frames(Dwfl *dwfl, int32_t tid, int (*callback)(Dwfl_Frame *, void *), void *arg);
int32_t dwfl_thread_tid(Dwfl_Thread *thread);
bool dwfl_thread_state_registers(Dwfl_Thread *thread, int first, unsigned count, const Dwarf_Word *values);
void dwfl_thread_state_register_pc(Dwfl_Thread *thread, Dwarf_Word pc);
bool dwfl_frame_pc(Dwfl_Frame *frame, Dwarf_Addr *pc, bool *is_activation);
int dwfl_frame_reg(Dwfl_Frame *frame, unsigned number, Dwarf_Word *value);
