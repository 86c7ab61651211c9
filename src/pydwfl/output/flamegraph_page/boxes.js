// The boxes of the graph. A box's children are worked out only once it is wide enough to be drawn.
// A box is found again by its path: the function ids that lead to it, and [start, end] for a bundle.

const functionsOn = (path) => path.filter((step) => !Array.isArray(step));

/** Visits `node` with the amount at `index` of some columns, unless there is none. */
function visitSampled({weight, samples, before}, index, node, visit) {
  const inBase = before.length ? before[index] : 0;
  if (samples[index] || inBase) visit(node, weight[index], samples[index], inBase);
}

/** One function on one call path. It stands for `nodes`, which differ in the source lines on their way. */
class Box {
  #children = null;
  #self = null;
  weight = 0;
  samples = 0;
  before = 0;
  nodes = [];

  constructor(selection, parent, {fn, kind}) {
    Object.assign(this, {selection, parent, fn, kind, step: fn.id, depth: parent ? parent.depth + 1 : 0});
  }

  add(node, weight, samples, before) {
    this.weight += weight;
    this.samples += samples;
    this.before += before;
    const last = this.nodes.at(-1);
    // Inverted chains that meet in one caller go on as one, or deep stacks would cost their depth each.
    if (last?.node === node) addAmount(last, {weight, samples, before});
    else this.nodes.push({node, weight, samples, before});
  }

  /** Heaviest first, and then the groups of incomplete stacks. What only the base has is left out. */
  get children() {
    if (!this.#children) {
      const boxes = new Map();
      this.forEachNext((node, weight, samples, before) => {
        const site = this.selection.tree.siteOf(node);
        let box = boxes.get(site.fn);
        if (!box) boxes.set(site.fn, (box = new this.constructor(this.selection, this, site)));
        if (box.kind === "inlined") box.kind = site.kind;
        box.add(node, weight, samples, before);
      });
      const all = [...boxes.values()];
      const beyond = all.reduce(addAmount, noAmount());
      const rest = (part) => Math.max(0, this[part] - beyond[part]);
      this.#self = {weight: rest("weight"), samples: rest("samples"), before: rest("before")};
      this.#children = all.filter((box) => box.samples);
      this.#children.sort((a, b) => a.isGroup - b.isGroup || b.weight - a.weight);
    }
    return this.#children;
  }

  /** What goes on to no child. */
  get self() {
    return this.children && this.#self;
  }

  get isInverted() {
    return this instanceof CalleeBox || (this instanceof Bundle && this.parent.isInverted);
  }

  get isGroup() {
    return this.kind === "incomplete";
  }

  get lineage() {
    const boxes = [];
    for (let box = this; box.parent; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }

  get path() {
    return this.lineage.map((box) => box.step);
  }

  /** The box at `path` from this one, or the last on the way that there is. */
  follow(path) {
    let box = this;
    for (const step of path) {
      const next = Array.isArray(step) ? Bundle.of(box, ...step) : box.children.find((c) => c.step === step);
      if (!next) break;
      box = next;
    }
    return box;
  }

  /** The weight of each site in this box. */
  get sites() {
    const weights = new Map();
    for (const {node, weight, samples} of this.parent ? this.nodes : []) {
      const site = this.selection.tree.siteOf(node);
      if (samples) weights.set(site, (weights.get(site) ?? 0) + weight);
    }
    return weights;
  }
}

/** A box whose children are the functions it called. */
class CallerBox extends Box {
  static root(selection) {
    const root = new CallerBox(selection, null, selection.tree.siteOf(ROOT));
    const {weight, samples, before} = amountAt(selection.nodes, ROOT);
    root.add(ROOT, weight, samples, before);
    return root;
  }

  /** The samples that a zoom to `path` shows. */
  static samplesAt(selection, path) {
    const {tree} = selection;
    const inside = new Uint8Array(tree.size);
    for (const {node} of CallerBox.root(selection).follow(path).nodes) inside.fill(1, node, tree.end[node]);
    return selection.narrowed((leaf) => inside[leaf]);
  }

  forEachNext(visit) {
    const {tree, nodes} = this.selection;
    for (const {node} of this.nodes) {
      for (let child = node + 1; child < tree.end[node]; child = tree.end[child]) {
        visitSampled(nodes, child, child, visit);
      }
    }
  }

  /** The weight of this box's stacks that have a match here or further on. */
  weightTowards(matches) {
    return this.nodes.reduce((sum, {node}) => sum + matches.weightFrom(node), 0);
  }
}

/** A box of the inverted view, whose children are the functions that called it. */
class CalleeBox extends Box {
  static root(selection) {
    const root = new CalleeBox(selection, null, selection.tree.siteOf(ROOT));
    return addAmount(root, amountAt(selection.nodes, ROOT));
  }

  static samplesAt(selection, path) {
    const {tree} = selection;
    return selection.narrowed((node) => {
      for (const id of path) {
        if (tree.functionId(node) !== id) return false;
        node = tree.parent[node];
      }
      return true;
    });
  }

  forEachNext(visit) {
    const {tree: {leaf, parent}, chains} = this.selection;
    if (!this.parent) leaf.forEach((node, chain) => node !== ROOT && visitSampled(chains, chain, node, visit));
    for (const {node, weight, samples, before} of this.nodes) {
      if (parent[node] !== ROOT) visit(parent[node], weight, samples, before);
    }
  }

  weightTowards(matches) {
    return this.nodes.reduce((sum, {node, weight}) => sum + weight * matches.inCallers[node], 0);
  }
}

/** Sibling boxes too narrow to draw, as one box. Zooming to it spreads them out. */
class Bundle extends Box {
  #members;
  #children = null;

  /** That of the children of `parent` from `start` up to `end`, if there are any. */
  static of(parent, start, end) {
    const members = parent.children.slice(start, end);
    return members.length ? Object.assign(new Bundle(parent, members), {step: [start, end]}) : null;
  }

  constructor(parent, members) {
    const name = `${members.length} more`;
    super(parent.selection, parent, {fn: {name, short: name}, kind: "bundle"});
    this.#members = members;
    members.reduce(addAmount, this);
  }

  get children() {
    return (this.#children ??= this.#members.map((member) => {
      const copy = new member.constructor(member.selection, this, member);
      return Object.assign(addAmount(copy, member), {nodes: member.nodes});
    }));
  }

  weightTowards(matches) {
    return this.#members.reduce((sum, member) => sum + member.weightTowards(matches), 0);
  }
}
