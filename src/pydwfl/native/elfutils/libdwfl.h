/* libdwfl's sessions, modules and unwinder. */
#pragma once
#include "elfutils/libdw_cfi.h"

typedef struct Dwfl Dwfl;
typedef struct Dwfl_Module Dwfl_Module;
typedef struct Dwfl_Thread Dwfl_Thread;
typedef struct Dwfl_Frame Dwfl_Frame;
typedef struct Elf64_Shdr GElf_Shdr;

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
int dwfl_build_id_find_debuginfo(Dwfl_Module *module, void **userdata, const char *name, Dwarf_Addr base,
                                 const char *path, const char *debuglink, uint32_t crc, char **found);
int dwfl_offline_section_address(Dwfl_Module *module, void **userdata, const char *name, Dwarf_Addr base,
                                 const char *section, uint32_t index, const GElf_Shdr *header,
                                 Dwarf_Addr *address);

Dwfl_Module *dwfl_addrmodule(Dwfl *dwfl, Dwarf_Addr address);
const char *dwfl_module_info(Dwfl_Module *module, void ***userdata, Dwarf_Addr *start, Dwarf_Addr *end,
                             Dwarf_Addr *dwarf_bias, Dwarf_Addr *symbol_bias, const char **main_file,
                             const char **debug_file);
Elf *dwfl_module_getelf(Dwfl_Module *module, Dwarf_Addr *bias);
Dwarf *dwfl_module_getdwarf(Dwfl_Module *module, Dwarf_Addr *bias);
Dwarf_CFI *dwfl_module_eh_cfi(Dwfl_Module *module, Dwarf_Addr *bias);
Dwarf_CFI *dwfl_module_dwarf_cfi(Dwfl_Module *module, Dwarf_Addr *bias);

bool dwfl_attach_state(Dwfl *dwfl, Elf *elf, int32_t pid, const Dwfl_Thread_Callbacks *callbacks, void *arg);
int dwfl_getthread_frames(Dwfl *dwfl, int32_t tid, int (*callback)(Dwfl_Frame *, void *), void *arg);
int32_t dwfl_thread_tid(Dwfl_Thread *thread);
bool dwfl_thread_state_registers(Dwfl_Thread *thread, int first, unsigned count, const Dwarf_Word *values);
void dwfl_thread_state_register_pc(Dwfl_Thread *thread, Dwarf_Word pc);
bool dwfl_frame_pc(Dwfl_Frame *frame, Dwarf_Addr *pc, bool *is_activation);
int dwfl_frame_reg(Dwfl_Frame *frame, unsigned number, Dwarf_Word *value);
