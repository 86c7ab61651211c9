// Finds functions by name, and the stacks and boxes that have them.

/** Text matches anywhere in a name, in either case. /text/ and /text/i are regular expressions. */
function searchPattern(query) {
  const [, expression, flags] = query.match(/^\/(.+)\/([gimsu]*)$/) ?? [];
  if (expression) return new RegExp(expression, flags.replace("g", ""));
  return new RegExp(query.replace(/[^\w\s]/g, "\\$&"), "i");
}

/** The functions that `query` finds, by their whole or their short name. Null for a bad expression. */
function findFunctions(profile, query) {
  try {
    const pattern = searchPattern(query);
    const isFound = ({name, short}) => pattern.test(name) || (short !== name && pattern.test(short));
    return new Set(profile.functions.filter((fn) => fn !== ALL && isFound(fn)));
  } catch (error) {
    if (error instanceof SyntaxError) return null;
    throw error;
  }
}

/** Where some functions are among the samples of a selection. */
class Matches {
  /** The matching nodes, in order. */
  #nodes = [];

  constructor(selection, functions) {
    const {site, end, size, profile} = selection.tree;
    Object.assign(this, {selection, functions});
    const passes = new Uint8Array(profile.sites.map(({fn}) => functions.has(fn)));
    /** For each node, whether it or one of its callers matches. */
    this.inCallers = new Uint8Array(size);
    for (let node = ROOT + 1; node < size; node++) {
      if (!passes[site[node]]) continue;
      this.#nodes.push(node);
      if (!this.inCallers[node]) this.inCallers.fill(1, node, end[node]);
    }
    this.weight = this.weightFrom(ROOT);
  }

  isIn(chain) {
    return this.inCallers[this.selection.tree.leaf[chain]];
  }

  /** The weight of the stacks that have a match at `node` or in its callees. */
  weightFrom(node) {
    const {tree: {end}, nodes: {weight}} = this.selection;
    let sum = 0;
    for (let match = this.#next(node); match < end[node]; match = this.#next(end[match])) sum += weight[match];
    return sum;
  }

  /** The first matching node from `node` on. */
  #next(node) {
    const nodes = this.#nodes;
    let low = 0;
    for (let high = nodes.length; low < high; ) {
      const middle = (low + high) >> 1;
      if (nodes[middle] < node) low = middle + 1;
      else high = middle;
    }
    return low < nodes.length ? nodes[low] : this.selection.tree.size;
  }

  /** The matching boxes nearest to `root`, however narrow, with the heaviest branches first. */
  *boxes(root) {
    for (const pending = [root]; pending.length; ) {
      const box = pending.pop();
      if (this.functions.has(box.fn)) {
        yield box;
        continue;
      }
      const branches = box.children.map((child) => [child, child.weightTowards(this)]);
      branches.sort((a, b) => b[1] - a[1]);
      for (const [child, weight] of branches.reverse()) if (weight) pending.push(child);
    }
  }
}

/** Steps through the boxes of some matches, which are looked for only as they are needed. */
class Tour {
  #rest;
  #seen = [];
  #at = -1;

  constructor(matches, root) {
    this.#rest = matches.boxes(root);
  }

  /** The next box, or with a `direction` of -1 the one before. After the last comes the first. */
  step(direction) {
    this.#at = Math.max(0, this.#at + direction);
    if (this.#at === this.#seen.length) {
      const {value: box} = this.#rest.next();
      if (box) this.#seen.push(box);
      else this.#at = 0;
    }
    return this.#seen[this.#at];
  }
}
