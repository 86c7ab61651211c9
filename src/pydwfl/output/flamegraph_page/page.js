// Shows a view, and turns each of the user's actions into the next view.

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((found) => [found.id, found]));
const KEPT_BY_RESET = ["event", "sort", "noTable"];
const FEWEST_SLOW_NODES = 100_000;
const UNPINNED = {pin: "", fn: ""};

class Page {
  view = FIRST_VIEW;
  /** Settles once the table and the strip have followed the graph. */
  whole = null;
  #steps = new Map();
  #showRest = null;

  constructor(profile) {
    const go = (changes) => this.go(changes);
    const onFunction = (fn) => go({...UNPINNED, fn: fn ? fn.id.toString(36) : ""});
    const palette = new Palette(() => [this.graph, this.strip].forEach((part) => part.paint()));
    this.profile = profile;
    this.address = new Address((view) => this.show(view, true));
    this.graph = new Graph(ui, palette, () => this.address.amend(this.#scrolledView));
    this.strip = new Strip(ui, profile, palette, (time) => go({time}));
    this.menus = new Menus(ui, profile, go);
    this.table = new Table(ui, profile, {onSort: (sort) => this.amend({sort}), onFunction});
    this.details = new Details(ui, onFunction);
    this.#connectButtons();
    listenToPointer(this);
    listenToKeys(this);

    const kinds = new Set(profile.base === null ? [] : ["grew", "same", "shrank"]);
    const present = new Set(profile.sites.map((site) => site.kind));
    for (const item of ui.legend.children) item.hidden = !(kinds.size ? kinds : present).has(item.className);
    ui.fold.hidden = !(present.has("python") && present.has("interpreter"));
    this.show(this.address.view, true);
  }

  #connectButtons() {
    const toggled = (key) => (this.view[key] ? "" : "1");
    ui.invert.onclick = () => this.go({invert: toggled("invert"), pin: ""});
    ui.fold.onclick = () => {
      this.go({fold: toggled("fold"), zoom: this.#zoomAcrossFold(), invertedZoom: "", ...UNPINNED});
    };
    ui.showTable.onclick = () => this.amend({noTable: toggled("noTable")});
    ui.back.onclick = () => this.address.back();
    ui.reset.onclick = () => this.go(this.#resetView);
    ui.nextMatch.onclick = () => this.visitMatch(1);
    ui.previousMatch.onclick = () => this.visitMatch(-1);
    ui.zoomIn.onclick = () => (this.graph.pinned ? this.zoom(this.graph.pinned) : this.visitMatch(1));
    ui.search.oninput = () => {
      // A search is one step, however many letters it has.
      const isNew = !this.view.search || !ui.search.value;
      this[isNew ? "go" : "amend"]({search: ui.search.value, fn: ""});
    };
    ui.unpin.onclick = () => this.amend(UNPINNED);
    ui.scope.onclick = () => this.go({[this.#zoomKeys[1]]: ""});
  }

  /** Changes the view by a step that Back undoes. */
  go(changes) {
    if (this.#isAlready(changes)) return;
    this.address.amend(this.#scrolledView);
    this.show({...this.view, ...changes});
    this.address.push(this.#scrolledView);
    this.#showButtons();
  }

  amend(changes) {
    this.show({...this.view, ...changes});
    this.address.amend(this.#scrolledView);
  }

  zoom(box, pinning = {...UNPINNED, pin: writePath(box.path)}) {
    this.go({[this.#zoomKeys[0]]: writePath(box.path), ...pinning});
  }

  pin(box) {
    this.amend({...UNPINNED, pin: box ? writePath(box.path) : ""});
  }

  mark(box) {
    this.graph.marked = box;
    this.graph.paint();
    ui.status.textContent = `${shareAndAmount(box, box.selection)} · ${box.fn.short}`;
  }

  move(arrow) {
    const box = this.graph.neighbour(arrow) ?? this.graph.marked;
    ui.scroller.focus();
    this.pin(box);
    this.mark(box);
    this.graph.reveal(box);
  }

  visitMatch(direction) {
    const box = this.tour?.step(direction);
    if (box) this.zoom(box, this.view.fn ? {} : undefined);
  }

  /** With `restoresScroll`, the view says how far to scroll. Otherwise that follows from what has changed. */
  show(view, restoresScroll) {
    const {profile, graph} = this;
    const focused = document.activeElement;
    this.view = view;
    const [zoom, otherZoom] = this.#zoomKeys.map((key) => view[key]);
    const {event, process, pid, thread, tid} = view;
    const choice = this.#once("choice", [event, process, pid, thread, tid], () => this.menus.show(view));
    const range = this.#once("range", [view.time], () => this.strip.parse(view.time));
    const tree = view.fold ? profile.folded : profile.tree;
    const selection = this.#once("selection", [tree, choice, range], () => Selection.of(tree, choice, range));
    const root = this.#once("root", [selection, view.invert, otherZoom], () => this.#rootOf(selection, otherZoom));
    const focus = this.#once("focus", [root, zoom], () => root.follow(readPath(zoom)));

    const query = view.search.trim();
    const found = this.#once("found", [query], () => (query ? findFunctions(profile, query) : null));
    const searched = this.#once("searched", [selection, found], () => found && new Matches(selection, found));
    const fn = profile.functions[parseInt(view.fn, 36) || -1];
    const matches = this.#once("matches", [root, searched, fn], () => {
      const functions = fn ? new Set([fn]) : searched?.weight && found;
      if (functions === found && root.selection === selection) return searched;
      return functions ? new Matches(root.selection, functions) : null;
    });
    this.tour = this.#once("tour", [root, matches], () => matches && new Tour(matches, root));

    document.body.classList.toggle("inverted", Boolean(view.invert));
    ui.table.hidden = Boolean(view.noTable);
    if (ui.search.value !== view.search) ui.search.value = view.search;
    ui.matched.value = !query ? "" : !found ? "Bad expression" : this.#matchedText(searched);
    ui.nextMatch.hidden = ui.previousMatch.hidden = !searched?.weight;
    this.#once("totals", [selection], () => this.#showTotals(selection));
    this.#showAfterGraph(() => {
      this.#once("strip", [choice, matches, range], () => this.strip.show(choice, matches, range));
      this.#once("table", [selection, view.sort, found], () => this.table.show(selection, view.sort, found));
      this.table.pin(fn);
    });

    const pinned = view.pin && !fn ? root.follow(readPath(view.pin)) : null;
    Object.assign(graph, {matches, pinned: pinned?.parent ? pinned : null});
    this.#once("details", fn ? [fn, selection] : [graph.pinned, focus], () => {
      if (fn) this.details.showFunction(fn, selection);
      else if (graph.pinned) this.details.showBox(pinned, focus);
      else this.details.hide();
    });
    if (restoresScroll || focus !== graph.focus) {
      graph.zoomTo(focus, restoresScroll && view.scroll ? Number(view.scroll) || 0 : undefined);
    }
    ui.tooltip.hidden = true;
    this.mark(graph.pinned ?? graph.marked);
    this.#showButtons();
    // A control that has gone would take the focus with it.
    if (!focused.isConnected || focused.closest("[hidden], :disabled")) ui.scroller.focus({preventScroll: true});
  }

  /** In a large profile, lets the graph be painted first. Of the views that come meanwhile, the last is shown. */
  #showAfterGraph(showRest) {
    if (this.profile.tree.size < FEWEST_SLOW_NODES) return showRest();
    const isWaiting = this.#showRest;
    this.#showRest = showRest;
    if (isWaiting) return;
    this.whole = new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))).then(() => {
      const latest = this.#showRest;
      this.#showRest = null;
      latest();
    });
  }

  /** The result of a step of `show`, which is worked out again only when one of its inputs has changed. */
  #once(step, inputs, compute) {
    const last = this.#steps.get(step);
    if (last && inputs.every((input, i) => input === last.inputs[i])) return last.result;
    const result = compute();
    this.#steps.set(step, {inputs, result});
    return result;
  }

  /** The keys of the zoom in the graph that is shown, and in the one that is the other way up. */
  get #zoomKeys() {
    return this.view.invert ? ["invertedZoom", "zoom"] : ["zoom", "invertedZoom"];
  }

  /** Inverting keeps the samples of the zoom that it leaves, and a button lets go of them. */
  #rootOf(selection, otherZoom) {
    const [Shown, Other] = this.view.invert ? [CalleeBox, CallerBox] : [CallerBox, CalleeBox];
    const kept = otherZoom ? Other.root(selection).follow(functionsOn(readPath(otherZoom))) : null;
    ui.scope.hidden = !kept?.parent;
    if (!kept?.parent) return Shown.root(selection);
    const [sampled, ...callers] = kept.lineage.map((box) => fitted(box.fn.short, 32));
    const via = callers.length ? ` via ${callers.at(-1)}` : "";
    ui.scopeName.textContent = this.view.invert ? `Within ${callers.at(-1) ?? sampled}` : `Sampled in ${sampled}${via}`;
    return Shown.root(Other.samplesAt(selection, kept.path));
  }

  /** The path to the zoom's heaviest call once the interpreter's frames are folded away, or are back. */
  #zoomAcrossFold() {
    const {tree, folded} = this.profile;
    const {selection} = this.graph.focus;
    const box = CallerBox.root(selection.wider ?? selection).follow(functionsOn(readPath(this.view.zoom)));
    const {node} = box.nodes.reduce((best, other) => (other.weight > best.weight ? other : best));
    return writePath(this.view.fold ? tree.pathTo(folded.origin[node]) : folded.pathTo(folded.heir[node]));
  }

  #matchedText({weight, selection}) {
    return weight ? `${percent(weight, selection.whole.weight)} matched` : "No match";
  }

  #showTotals(selection) {
    const {whole, profile} = selection;
    const change = profile.base === null ? "" : ` · against ${profile.base}: ${changeText(whole, selection)}`;
    ui.totals.textContent = amountText(whole, selection) + change;
    ui.message.hidden = whole.samples > 0;
    ui.message.textContent = "No sample is of this event, process, thread and time.";
    const reasons = CallerBox.root(selection).children.filter((box) => box.isGroup).map((group) => {
      const onclick = () => this.go({invert: "", invertedZoom: "", zoom: writePath(group.path), ...UNPINNED});
      const label = `${group.fn.name} ${percent(group.weight, whole.weight)}`;
      return element("li", {}, element("button", {onclick}, label), explain(group.fn));
    });
    ui.reasons.replaceChildren(...reasons);
  }

  /** A button with nothing to do is only marked so: were it disabled, it would lose the focus. */
  #showButtons() {
    const {invert, fold, noTable} = this.view;
    ui.invert.setAttribute("aria-pressed", Boolean(invert));
    ui.fold.setAttribute("aria-pressed", Boolean(fold));
    ui.showTable.setAttribute("aria-pressed", !noTable);
    ui.back.setAttribute("aria-disabled", !this.address.depth);
    ui.reset.setAttribute("aria-disabled", this.#isAlready(this.#resetView));
  }

  #isAlready(changes) {
    return Object.entries(changes).every(([key, text]) => key === "scroll" || this.view[key] === text);
  }

  get #resetView() {
    return {...FIRST_VIEW, ...Object.fromEntries(KEPT_BY_RESET.map((key) => [key, this.view[key]]))};
  }

  get #scrolledView() {
    const {fromRoot, isScrollable} = this.graph;
    return {...this.view, scroll: isScrollable ? String(Math.round(fromRoot)) : ""};
  }
}
