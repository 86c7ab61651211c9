/* Serves the commonest requests about code without CFI, as pydwfl.analysis would but without the cost of Python. */
#pragma once
#include "unwind/walk.h"

/* Takes PD_PLAN_SITE or PD_CHECK_CALL. Gives GO_ON if that is served, else it or another request. */
int plain_code_serve(pd_walk *walk, int request);
