/* The mappings form a treap: a search tree that is also a heap of random priorities, and so stays shallow in whatever
 * order addresses come. mmap and CPython's JIT both hand them out from the top down. */
#include "unwind/space.h"

#include "common/internal/hashing.h"

static uint64_t priority(const pd_mapping *mapping)
{
    return mixed(0, mixed(0, (uintptr_t)mapping));
}

pd_space *pd_space_new(void)
{
    return calloc(1, sizeof(pd_space));
}

static void free_tree(pd_mapping *root)
{
    if (!root)
        return;
    free_tree(root->lower);
    free_tree(root->higher);
    free(root);
}

void pd_space_free(pd_space *space)
{
    free_tree(space->root);
    free(space);
}

/* Adds a copy of `model`, which overlaps nothing. */
static bool insert(pd_space *space, pd_mapping model)
{
    pd_mapping *added = malloc(sizeof *added), **link = &space->root;
    if (!added)
        return false;
    *added = model;
    while (*link && priority(*link) > priority(added))
        link = added->start < (*link)->start ? &(*link)->lower : &(*link)->higher;
    /* The subtree that it displaces is split into its two children. */
    pd_mapping *rest = *link, **lower = &added->lower, **higher = &added->higher;
    while (rest) {
        if (rest->start < added->start) {
            *lower = rest;
            rest = *(lower = &rest->higher);
        } else {
            *higher = rest;
            rest = *(higher = &rest->lower);
        }
    }
    *lower = *higher = NULL;
    *link = added;
    return true;
}

static void erase(pd_space *space, pd_mapping *mapping)
{
    pd_mapping **link = &space->root, *lower = mapping->lower, *higher = mapping->higher;
    while (*link != mapping)
        link = mapping->start < (*link)->start ? &(*link)->lower : &(*link)->higher;
    /* Its two children are merged in its place. */
    while (lower && higher) {
        if (priority(lower) > priority(higher)) {
            *link = lower;
            lower = *(link = &lower->higher);
        } else {
            *link = higher;
            higher = *(link = &higher->lower);
        }
    }
    *link = lower ? lower : higher;
    free(mapping);
}

/* The copies are unbound, since generated code is each process's own. */
static bool copy_tree(pd_space *copy, const pd_mapping *root)
{
    return !root || (pd_space_map(copy, root->start, root->end, root->offset, root->key) &&
                     copy_tree(copy, root->lower) && copy_tree(copy, root->higher));
}

bool pd_space_copy(pd_space *copy, const pd_space *space)
{
    return copy_tree(copy, space->root);
}

pd_mapping *pd_space_first_in(const pd_space *space, uint64_t start, uint64_t end)
{
    pd_mapping *first = NULL;
    for (pd_mapping *at = space->root; at; at = at->end > start ? at->lower : at->higher)
        if (at->end > start)
            first = at;
    return start < end && first && first->start < end ? first : NULL;
}

pd_mapping *pd_space_find(const pd_space *space, uint64_t address)
{
    pd_mapping *at = space->root;
    while (at && address - at->start >= at->end - at->start)
        at = address < at->start ? at->lower : at->higher;
    return at;
}

uint64_t pd_space_end(const pd_space *space)
{
    uint64_t end = 0;
    for (const pd_mapping *at = space->root; at; at = at->higher)
        end = at->end;
    return end;
}

static void cut_front(pd_mapping *mapping, uint64_t start)
{
    mapping->offset += start - mapping->start;
    mapping->start = start;
}

bool pd_space_unmap(pd_space *space, uint64_t start, uint64_t end)
{
    for (pd_mapping *old; (old = pd_space_first_in(space, start, end));) {
        if (old->start < start) {
            pd_mapping rest = *old;
            old->end = start;
            cut_front(&rest, end);
            if (rest.end > end)
                return insert(space, rest);
        } else if (old->end > end) {
            cut_front(old, end);
        } else {
            erase(space, old);
        }
    }
    return true;
}

bool pd_space_map(pd_space *space, uint64_t start, uint64_t end, uint64_t offset, uint32_t key)
{
    pd_mapping added = {.start = start, .end = end, .offset = offset, .key = key};
    return start >= end || (pd_space_unmap(space, start, end) && insert(space, added));
}
