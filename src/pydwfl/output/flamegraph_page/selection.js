// Weighs the chains, the nodes and the functions for a choice of samples.
// An amount has a `weight` and `samples`, and `before`: its weight in the base, if there is one.

const noAmount = () => ({weight: 0, samples: 0, before: 0});
const amountAt = ({weight, samples, before}, index) => {
  return {weight: weight[index], samples: samples[index], before: before[index] ?? 0};
};

function addAmount(sum, {weight, samples, before}) {
  sum.weight += weight;
  sum.samples += samples;
  sum.before += before;
  return sum;
}

/** Where no period was recorded, each sample counts as one. */
const measureOf = (contexts) => (contexts.some((context) => context.period > 0) ? "period" : "samples");

/** Some samples of one event. `chains` and `nodes` have a column for each part of an amount. */
class Selection {
  #nodes = null;
  #functions = null;

  /** The samples of some contexts, and if there is a `range`, of its slices of time only. */
  static of(tree, {event, measure, contexts}, range) {
    const {profile} = tree;
    const selection = new Selection(tree, event, measure);
    const {chains} = selection;
    const add = (chain, samples, period) => {
      const {context} = profile.chains[chain];
      if (!contexts.has(context)) return;
      (context.isBase ? chains.before : chains.weight)[chain] += measure === "period" ? period : samples;
      // A wait that outlasts the range has its sample beyond it.
      if (!context.isBase) chains.samples[chain] = Math.max(1, chains.samples[chain] + samples);
    };
    if (range) {
      const [first, end] = range;
      profile.forEachMoment((chain, slice, samples, period) => {
        if (first <= slice && slice < end) add(chain, samples, period);
      });
    } else {
      profile.chains.forEach(({samples, period}, chain) => add(chain, samples, period));
    }
    selection.whole = amountAt(selection.nodes, ROOT);
    return selection;
  }

  constructor(tree, event, measure) {
    Object.assign(this, {tree, event, measure, profile: tree.profile});
    this.chains = this.#columns(tree.leaf.length);
  }

  /** Only the chains whose leaf passes `test`. Shares stay shares of the `whole`, and functions its own. */
  narrowed(test) {
    const part = new Selection(this.tree, this.event, this.measure);
    const passes = this.tree.leaf.map(test);
    for (const [name, column] of Object.entries(this.chains)) {
      part.chains[name] = column.map((value, chain) => value * passes[chain]);
    }
    return Object.assign(part, {whole: this.whole, wider: this});
  }

  /** What was sampled at each node and in its callees. */
  get nodes() {
    if (this.#nodes) return this.#nodes;
    const {leaf, parent, size} = this.tree;
    this.#nodes = this.#columns(size);
    for (const [name, sums] of Object.entries(this.#nodes)) {
      const values = this.chains[name];
      for (let chain = 0; chain < values.length; chain++) sums[leaf[chain]] += values[chain];
      for (let node = sums.length - 1; node > ROOT; node--) sums[parent[node]] += sums[node];
    }
    return this.#nodes;
  }

  /** By the id of each function, its `self` and its `total`, in which recursion counts once. */
  get functions() {
    if (this.wider) return this.wider.functions;
    if (this.#functions) return this.#functions;
    const {tree, nodes, chains} = this;
    const count = this.profile.functions.length;
    const {self, total} = (this.#functions = {self: this.#columns(count), total: this.#columns(count)});
    const countedUntil = new Uint32Array(count);
    const hasBase = nodes.before.length > 0;
    for (let node = ROOT + 1; node < tree.size; node++) {
      const id = tree.functionId(node);
      if (node < countedUntil[id]) continue;
      countedUntil[id] = tree.end[node];
      total.weight[id] += nodes.weight[node];
      total.samples[id] += nodes.samples[node];
      if (hasBase) total.before[id] += nodes.before[node];
    }
    for (const [name, sums] of Object.entries(self)) {
      chains[name].forEach((value, chain) => (sums[tree.functionId(tree.leaf[chain])] += value));
    }
    return this.#functions;
  }

  /** The weights of a function's `callers` and `callees` by their ids, and of its own `sites`. */
  surroundings({id}) {
    const {tree} = this;
    const [callers, callees, sites] = [new Map(), new Map(), new Map()];
    const count = (tallies, key, node) => {
      const {weight, until} = tallies.get(key) ?? {weight: 0, until: 0};
      if (node >= until) tallies.set(key, {weight: weight + this.nodes.weight[node], until: tree.end[node]});
    };
    for (let node = ROOT + 1; node < tree.size; node++) {
      if (tree.functionId(node) !== id || !this.nodes.samples[node]) continue;
      count(sites, tree.siteOf(node), node);
      count(callers, tree.functionId(tree.parent[node]), node);
    }
    for (let node = ROOT + 1; node < tree.size; node++) {
      const isCallee = tree.functionId(tree.parent[node]) === id && this.nodes.samples[node];
      if (isCallee) count(callees, tree.functionId(node), node);
    }
    for (const others of [callers, callees]) for (const none of [id, ALL.id]) others.delete(none);
    const weights = (tallies) => new Map(Array.from(tallies, ([key, {weight}]) => [key, weight]));
    return {callers: weights(callers), callees: weights(callees), sites: weights(sites)};
  }

  #columns(size) {
    const before = new Float64Array(this.profile.base === null ? 0 : size);
    return {weight: new Float64Array(size), samples: new Float64Array(size), before};
  }
}
