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
  #flags;
  #inCallees = null;

  constructor(selection, functions) {
    const {tree, chains} = selection;
    Object.assign(this, {selection, functions});
    this.#flags = tree.nodesWhere((site) => functions.has(site.fn));
    /** For each node, whether it or one of its callers matches. */
    this.inCallers = tree.spreadToCallees(this.#flags);
    this.weight = 0;
    for (let chain = 0; chain < tree.leaf.length; chain++) if (this.isIn(chain)) this.weight += chains.weight[chain];
  }

  isIn(chain) {
    return this.inCallers[this.selection.tree.leaf[chain]];
  }

  /** For each node, the weight of the stacks that have a match there or in its callees. */
  get inCallees() {
    if (this.#inCallees) return this.#inCallees;
    const {tree, nodes} = this.selection;
    const weights = (this.#inCallees = new Float64Array(tree.size));
    for (let node = tree.size - 1; node > ROOT; node--) {
      if (this.#flags[node]) weights[node] = nodes.weight[node];
      weights[tree.parent[node]] += weights[node];
    }
    return weights;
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
