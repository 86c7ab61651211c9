/* The phases of the stepping loop, and what they share. Those that give an int give GO_ON or a request. */
#pragma once
#include "unwind/walk.h"

enum { ENTER_FIRST, ALLOW_FOR_LAG, STEP, FALL_BACK, ENTER_CALLER, RESOLVE_CHAIN, ENDED };
enum { GO_ON = -1 }; /* in place of a request */

int walk_finish(pd_walk *walk, int end);

/* The step has failed. Unless it lacked a file or a part of the stack, the site's fallback gets one chance. */
int walk_fail(pd_walk *walk, int end);

/* Finds the site of a PC. `walk->mapping` is then its mapping, or null. */
int walk_find_site(pd_walk *walk, uint64_t pc, pd_site_kind kind, uint32_t *site);

int walk_enter(pd_walk *walk, uint32_t site, uint64_t pc, pd_via via);

/* A checked rule failed its check. Where rules are tried in turn, the next one gets its chance. */
int walk_reject(pd_walk *walk, int end);

/* Whether the PC lies just above SP. It is also kept, for PD_READ_STACK_CODE. */
bool walk_is_on_stack(pd_walk *walk, const pd_registers *registers);

int walk_enter_first(pd_walk *walk);
int walk_allow_for_lag(pd_walk *walk);
int walk_resolve_chain(pd_walk *walk);
int walk_enter_caller(pd_walk *walk);
