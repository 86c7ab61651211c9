// Lays boxes out in rows and paints the rows in view on a canvas the size of the window.

const ROW_HEIGHT = 20;
const NARROWEST_BOX = 1.5;
const NARROWEST_MATCH = 3;
const NARROWEST_ROUNDED = 12;
const FULL_BUNDLE = {members: 100, width: 72};
const TRUNK_SHARE = 0.95;
const CALLERS_IN_VIEW = 2;
const LABEL_PADDING = 4;
const SHORTEST_LABEL = 4;

/** The children of `parent`, with each run of those too narrow to draw replaced by bundles. */
function* bundled(parent, scale) {
  const boxes = parent.children;
  const isNarrow = (box) => box && !box.isGroup && box.weight * scale < NARROWEST_BOX;
  for (let start = 0, end = 1; start < boxes.length; start = end++) {
    let width = boxes[start].weight * scale;
    const isFull = () => end - start >= FULL_BUNDLE.members && width >= FULL_BUNDLE.width;
    while (isNarrow(boxes[start]) && isNarrow(boxes[end]) && !isFull()) width += boxes[end++].weight * scale;
    yield end - start > 1 ? Bundle.of(parent, start, end) : boxes[start];
  }
}

/** Bundles are made anew at each layout, so boxes are compared by the way to them. */
function isSameBox(a, b) {
  for (; a && b && a !== b; a = a.parent, b = b.parent) if (String(a.step) !== String(b.step)) return false;
  return a === b;
}

class Graph {
  /** For each depth, its cells from left to right. */
  rows = [];
  focus = null;
  /** The box that the pointer or the arrow keys are on. */
  marked = null;
  pinned = null;
  matches = null;
  /** How many pixels of the rows nearest to the root are scrolled out of view. */
  fromRoot = 0;

  constructor({scroller, sheet, canvas, toRoot}, palette, onScroll) {
    Object.assign(this, {scroller, sheet, canvas, toRoot, palette});
    scroller.addEventListener("scroll", () => {
      this.fromRoot = this.growsDown ? scroller.scrollTop : this.#scrollRange - scroller.scrollTop;
      this.paint();
      onScroll();
    });
    toRoot.onclick = () => {
      this.scrollTo(0);
      scroller.focus();
    };
    new ResizeObserver(() => this.focus && this.#layOut(this.fromRoot)).observe(scroller);
  }

  get growsDown() {
    return this.focus.isInverted;
  }

  /** Without `fromRoot`, scrolls to where there is most to see. */
  zoomTo(box, fromRoot) {
    this.focus = this.marked = box;
    if (fromRoot === undefined && !box.parent && !this.growsDown) this.marked = this.#endOfTrunk();
    this.#layOut(fromRoot ?? (this.marked.depth - CALLERS_IN_VIEW) * ROW_HEIGHT);
  }

  /** Scrolls no further than it takes to show the row of `box`, and the next. */
  reveal(box) {
    const least = (box.depth + 2) * ROW_HEIGHT - this.scroller.clientHeight;
    this.scrollTo(Math.min(Math.max(this.fromRoot, least), box.depth * ROW_HEIGHT));
  }

  scrollTo(fromRoot) {
    this.fromRoot = Math.max(0, Math.min(fromRoot, this.#scrollRange));
    this.scroller.scrollTop = this.growsDown ? this.fromRoot : this.#scrollRange - this.fromRoot;
    this.paint();
  }

  /** The box under a pointer event, if any. */
  boxAt({clientX, clientY}) {
    const {left, top, bottom} = this.canvas.getBoundingClientRect();
    const fromEdge = this.growsDown ? clientY - top : bottom - clientY;
    const row = this.rows[Math.floor((this.fromRoot + fromEdge) / ROW_HEIGHT)] ?? [];
    const x = clientX - left;
    const covers = (cell, width) => cell.x <= x && x < cell.x + width;
    const match = row.find((cell) => covers(cell, NARROWEST_MATCH) && this.#isLit(cell));
    return (match ?? row.find((cell) => covers(cell, cell.width)))?.box;
  }

  /** The box that an arrow key leads to from the marked one, if any. */
  neighbour(key) {
    const {marked} = this;
    const boxesAt = (depth) => (this.rows[depth] ?? []).map((cell) => cell.box);
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const row = boxesAt(marked.depth);
      return row[row.findIndex((box) => isSameBox(box, marked)) + (key === "ArrowLeft" ? -1 : 1)];
    }
    const outwards = (key === "ArrowDown") === this.growsDown;
    return outwards ? boxesAt(marked.depth + 1).find((box) => isSameBox(box.parent, marked)) : marked.parent;
  }

  paint() {
    const {growsDown, toRoot} = this;
    const [width, height] = [this.sheet.clientWidth, this.scroller.clientHeight];
    this.canvas.style.height = `${height}px`;
    const pen = (this.pen = freshPen(this.canvas, width, height));
    pen.font = `11px ${this.palette.mono}`;
    pen.strokeStyle = this.palette.text;
    pen.textBaseline = "middle";
    this.letterWidth = pen.measureText("m").width;
    const first = Math.max(0, Math.floor(this.fromRoot / ROW_HEIGHT));
    const last = Math.min(this.rows.length, (this.fromRoot + height) / ROW_HEIGHT);
    // Scroll bars are often hidden, and the first row in view must not pass for the root.
    toRoot.hidden = first === 0;
    toRoot.textContent = growsDown ? `↑ ${first} more above` : `↓ ${first} more below`;
    for (let depth = first; depth < last; depth++) {
      const offset = depth * ROW_HEIGHT - Math.round(this.fromRoot);
      const y = growsDown ? offset : height - offset - ROW_HEIGHT;
      // Matches come last, since narrow ones are drawn wider than they are.
      for (const isLit of [false, true]) {
        for (const cell of this.rows[depth]) if (this.#isLit(cell) === isLit) this.#paintCell(cell, y, isLit);
      }
    }
  }

  get isScrollable() {
    return this.#scrollRange > 0;
  }

  get #scrollRange() {
    return this.scroller.scrollHeight - this.scroller.clientHeight;
  }

  /** Callers that nearly all samples share say little, and should not fill the window. */
  #endOfTrunk() {
    let box = this.focus;
    while (box.children[0]?.weight >= TRUNK_SHARE * this.focus.weight) box = box.children[0];
    return box.depth * ROW_HEIGHT < this.scroller.clientHeight / 2 ? this.focus : box;
  }

  #layOut(fromRoot) {
    const width = this.sheet.clientWidth;
    const scale = width / (this.focus.weight || 1);
    this.rows = [];
    for (let box = this.focus; box; box = box.parent) this.rows.unshift([{box, x: 0, width}]);
    for (let row = this.rows.at(-1); (row = row.flatMap((cell) => this.#cellsOn(cell, scale))).length; ) {
      this.rows.push(row);
    }
    this.sheet.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.canvas.style.height = "0"; // Or its old height would count in the scroll range.
    this.scrollTo(fromRoot);
  }

  #cellsOn({box, x, isClosed}, scale) {
    if (isClosed) return [];
    return Array.from(bundled(box, scale), (child) => {
      const width = child.weight * scale;
      const cell = {box: child, x, width, isClosed: width < NARROWEST_BOX || child instanceof Bundle};
      x += width;
      return cell;
    });
  }

  /** Whether a cell matches, or is the last one drawn on the way to a match. */
  #isLit(cell) {
    const {matches} = this;
    if (!matches) return false;
    if (cell.litFor !== matches) {
      cell.litFor = matches;
      cell.isLit = matches.functions.has(cell.box.fn) || Boolean(cell.isClosed && cell.box.weightTowards(matches));
    }
    return cell.isLit;
  }

  #paintCell({box, x, width}, y, isLit) {
    const {pen, palette} = this;
    const faded = !isLit && (this.matches || box.depth < this.focus.depth || box instanceof Bundle);
    const drawn = Math.max(width - Math.min(1, width / 5), isLit ? NARROWEST_MATCH : 0);
    const shape = [x, y + 1, drawn, ROW_HEIGHT - 1];
    pen.fillStyle = isLit ? palette.plain("match") : palette.ofBox(box, faded);
    if (width < NARROWEST_ROUNDED) {
      pen.fillRect(...shape);
    } else {
      pen.beginPath();
      pen.roundRect(...shape, 2.5);
      pen.fill();
    }
    const isPinned = isSameBox(box, this.pinned);
    if (box !== this.focus && (isPinned || isSameBox(box, this.marked))) {
      pen.lineWidth = isPinned ? 2 : 1;
      pen.strokeRect(...shape);
    }
    const room = Math.floor((width - 2 * LABEL_PADDING) / this.letterWidth);
    if (room < SHORTEST_LABEL) return;
    pen.fillStyle = faded ? palette.text : palette.ink;
    pen.fillText(fitted(box.fn.short, room), x + LABEL_PADDING, y + ROW_HEIGHT / 2 + 1, width - LABEL_PADDING);
  }
}
