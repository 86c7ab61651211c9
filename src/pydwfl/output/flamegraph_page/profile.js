// Reads what flamegraph.py wrote: tables, and a tree of call sites.

const ROOT = 0;
const CHAIN_FIELDS = 5;
const MOMENT_FIELDS = 4;
const OFF_CPU = "off-cpu";
/** The function that the root stands for. */
const ALL = {id: 0, name: "all", short: "all"};

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

class Profile {
  #folded = null;

  static async load(data) {
    const [chains, steps, moments] = await Promise.all([data.chains, data.steps, data.moments].map(inflate));
    return new Profile(data, new Float64Array(chains), new Uint32Array(steps), new Float64Array(moments));
  }

  constructor({functions, paths, sites, contexts, events, clocks, base, sliceTime, slices}, chains, steps, moments) {
    Object.assign(this, {events, clocks, base, sliceTime, slices, moments});
    this.functions = [ALL];
    for (const [name, short] of functions) {
      this.functions.push({id: this.functions.length, name, short: short ?? name});
    }
    this.sites = [{fn: ALL, kind: "root"}];
    for (const [id, kind, module, file, line] of sites) {
      const fn = this.functions[id];
      this.sites.push({fn, kind, module: paths[module], file: paths[file], line});
      // A function that is inlined in some places only counts as what it is elsewhere.
      if ((fn.kind ?? "inlined") === "inlined") fn.kind = kind;
    }
    this.contexts = contexts.map(([event, process, pid, thread, tid, isBase]) => {
      return {event, process, pid, thread, tid, isBase, samples: 0, period: 0};
    });
    this.chains = [];
    this.tree = new CallTree(this, steps.length + 1, chains.length / CHAIN_FIELDS);
    this.#grow(chains, steps);
    if (events.includes(OFF_CPU)) this.moments = this.#withWaitsSpread();
  }

  /** A wait is sampled at its end. The slices before that get their share of its period, and no sample. */
  #withWaitsSpread() {
    const {sliceTime} = this;
    const spread = [];
    this.forEachMoment((chain, slice, samples, period) => {
      const isWait = this.chains[chain].context.event === OFF_CPU;
      for (; isWait && slice > 0 && period > sliceTime; slice--, samples = 0, period -= sliceTime) {
        spread.push(chain, slice, samples, sliceTime);
      }
      spread.push(chain, slice, samples, period);
    });
    return Float64Array.from(spread);
  }

  #grow(chains, steps) {
    const {tree} = this;
    const path = [ROOT];
    tree.site.set(steps, ROOT + 1);
    for (let i = 0, node = ROOT + 1; i < chains.length; i += CHAIN_FIELDS) {
      const [number, shared, following] = [chains[i], chains[i + 1], chains[i + 2]];
      const [samples, period] = [chains[i + 3], chains[i + 4]];
      while (path.length > shared + 1) tree.end[path.pop()] = node;
      for (const last = node + following; node < last; node++) {
        tree.parent[node] = path[path.length - 1];
        path.push(node);
      }
      const context = this.contexts[number];
      context.samples += samples;
      context.period += period;
      tree.leaf[this.chains.length] = path[path.length - 1];
      this.chains.push({context, samples, period});
    }
  }

  /** The tree without the interpreter's frames, on the paths that have a Python function to stand for them. */
  get folded() {
    if (this.#folded) return this.#folded;
    const {tree} = this;
    const python = tree.nodesWhere((site) => site.kind === "python");
    const [onPython, underPython] = [tree.spreadToCallees(python), tree.spreadToCallers(python)];
    const interpreter = tree.nodesWhere((site) => site.kind === "interpreter");
    return (this.#folded = tree.without((node) => interpreter[node] && (onPython[node] || underPython[node])));
  }

  /** Visits what each chain gathered in each slice of time. */
  forEachMoment(visit) {
    const {moments} = this;
    for (let i = 0; i < moments.length; i += MOMENT_FIELDS) {
      visit(moments[i], moments[i + 1], moments[i + 2], moments[i + 3]);
    }
  }
}

/** Nodes are numbered depth first, so a node's descendants are those from it up to its `end`. */
class CallTree {
  constructor(profile, size, chains) {
    this.profile = profile;
    this.size = size;
    this.site = new Uint32Array(size);
    this.parent = new Uint32Array(size);
    this.end = new Uint32Array(size).fill(size);
    /** For each chain, the node where it was sampled. */
    this.leaf = new Uint32Array(chains);
    this.functionOfSite = Uint32Array.from(profile.sites, (site) => site.fn.id);
  }

  siteOf(node) {
    return this.profile.sites[this.site[node]];
  }

  functionId(node) {
    return this.functionOfSite[this.site[node]];
  }

  /** The ids of the functions from the root's callee up to `node`. */
  pathTo(node) {
    const path = [];
    for (; node !== ROOT; node = this.parent[node]) path.push(this.functionId(node));
    return path.reverse();
  }

  /** A flag for each node. */
  nodesWhere(test) {
    const passes = Uint8Array.from(this.profile.sites, test);
    const flags = new Uint8Array(this.size);
    for (let node = ROOT + 1; node < this.size; node++) flags[node] = passes[this.site[node]];
    return flags;
  }

  spreadToCallees(flags) {
    const spread = flags.slice();
    for (let node = ROOT + 1; node < this.size; node++) spread[node] |= spread[this.parent[node]];
    return spread;
  }

  spreadToCallers(flags) {
    const spread = flags.slice();
    for (let node = this.size - 1; node > ROOT; node--) spread[this.parent[node]] |= spread[node];
    return spread;
  }

  /**
   * A tree in which a dropped node's caller takes its samples and callees.
   * Its `heir` leads from this tree's nodes to its own, and its `origin` back.
   */
  without(isDropped) {
    const keptBefore = new Uint32Array(this.size + 1);
    for (let node = ROOT; node < this.size; node++) keptBefore[node + 1] = keptBefore[node] + !isDropped(node);
    const tree = new CallTree(this.profile, keptBefore[this.size], this.leaf.length);
    const heir = (tree.heir = new Uint32Array(this.size));
    tree.origin = new Uint32Array(tree.size);
    for (let node = ROOT + 1; node < this.size; node++) {
      const [kept, caller] = [keptBefore[node], heir[this.parent[node]]];
      heir[node] = keptBefore[node + 1] > kept ? kept : caller;
      if (heir[node] !== kept) continue;
      tree.origin[kept] = node;
      tree.site[kept] = this.site[node];
      tree.parent[kept] = caller;
      tree.end[kept] = keptBefore[this.end[node]];
    }
    tree.leaf = this.leaf.map((node) => heir[node]);
    return tree;
  }
}
