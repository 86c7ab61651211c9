/* Stacks as the flame graphs draw them: paths of steps, from the outermost. A step is a little-endian number. */
#pragma once
#include "output/first_uses.h"
#include "totals/totals.h"

typedef struct {
    uint64_t samples, period;
    uint64_t start; /* in `steps` */
    uint32_t depth, context;
    uint32_t number; /* in the order of adding */
} pd_path;

typedef struct {
    pd_path *items;
    size_t count, capacity;
    uint32_t *steps;
    size_t step_count, step_capacity;
} pd_paths;

/* Which sites a stack has. Its steps are the numbers that `uses` gives them. */
typedef struct {
    const uint32_t *starts, *sites; /* frame n has sites[starts[n]] up to sites[starts[n + 1]], outermost first */
    const uint32_t *contexts;       /* by the totals' context: the path's */
    const uint32_t *roots;          /* by the totals' context: a site to start from, or 0 */
    uint32_t filler;                /* the site for a path that would be empty */
    pd_first_uses *uses;
} pd_path_tables;

void pd_paths_clear(pd_paths *paths);

/* Adds a path for each stack. False when out of memory. */
bool pd_paths_add(pd_paths *paths, const pd_totals *totals, const pd_path_tables *tables);

/* A path as the page has it: it starts with `shared` steps of the one before it, and has `following` more. */
typedef struct {
    double context, shared, following, samples, period;
} pd_chain;

/* Makes neighbours of the paths with the same callers, and describes them in `chains` and `following`, which needs
 * room for `step_count`. Sets positions[number] for each path. Returns the size of `following`. */
size_t pd_paths_sort(pd_paths *paths, pd_chain *chains, uint32_t *following, uint32_t *positions);
