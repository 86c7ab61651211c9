// The table of functions. It has one tab stop, and the arrow keys move from row to row.

const ROWS_AT_A_TIME = 60;

/** A function's name, of which the scope gives way first where room is short. */
function functionLabel({short, name, kind}) {
  const cut = kind === "python" ? 0 : Math.max(0, short.lastIndexOf("::"));
  const parts = [element("span", {className: "scope"}, short.slice(0, cut)), element("span", {}, short.slice(cut))];
  return element("span", {className: `label kind ${kind}`, title: name}, ...parts);
}

class Table {
  #ids = [];
  #pinned = null;

  constructor({headings, rows, moreRows, tableScroller}, profile, {onSort, onFunction}) {
    Object.assign(this, {rows, moreRows, tableScroller, profile, onFunction});
    const weight = (part) => (id) => this.selection.functions[part].weight[id];
    const change = (part) => (id) => weight(part)(id) - this.selection.functions[part].before[id];
    const changes = [
      {key: "self-change", label: "Δ self", weigh: change("self"), isChange: true},
      {key: "total-change", label: "Δ total", weigh: change("total"), isChange: true},
    ];
    this.columns = [
      {key: "self", label: "Self", weigh: weight("self")},
      {key: "total", label: "Total", weigh: weight("total")},
      ...(profile.base === null ? [] : changes),
      {key: "name", label: "Function"},
    ];
    for (const column of this.columns) {
      const onclick = () => onSort(this.sort === column.key ? `-${column.key}` : column.key);
      column.heading = element("th", {scope: "col"}, element("button", {onclick}, column.label));
      headings.append(column.heading);
    }
    moreRows.onclick = () => this.#focusRow(this.#addRows());
    rows.onkeydown = (event) => this.#press(event);
  }

  /** `sort` is a column's key, after a minus for the reverse order. `found` is null if there is no search. */
  show(selection, sort, found) {
    const {functions} = this.profile;
    const {total} = selection.functions;
    const column = this.columns.find(({key}) => sort === key || sort === `-${key}`) ?? this.#firstSorted;
    const direction = sort === `-${column.key}` ? -1 : 1;
    Object.assign(this, {selection, sort: direction < 0 ? sort : column.key});
    for (const other of this.columns) {
      const order = direction < 0 === !column.weigh ? "descending" : "ascending";
      other.heading.setAttribute("aria-sort", other === column ? order : "none");
    }
    const isListed = (fn) => fn.kind !== "incomplete" && (total.samples[fn.id] || total.before[fn.id]);
    this.#ids = functions.filter((fn) => isListed(fn) && (!found || found.has(fn))).map((fn) => fn.id);
    const byName = (a, b) => functions[a].short.localeCompare(functions[b].short);
    const values = column.weigh && total.weight.map((_, id) => column.weigh(id));
    const byValue = (a, b) => values[b] - values[a] || total.weight[b] - total.weight[a];
    this.#ids.sort((a, b) => direction * (column.weigh ? byValue : byName)(a, b));
    this.rows.replaceChildren();
    this.#addRows().tabIndex = 0;
    this.tableScroller.scrollTop = 0;
  }

  pin(fn) {
    this.#pinned = fn;
    for (const row of this.rows.children) row.setAttribute("aria-selected", row.fn === fn);
  }

  get #firstSorted() {
    return this.columns.find((column) => column.isChange) ?? this.columns[0];
  }

  /** Gives the first of the new rows. */
  #addRows() {
    const shown = this.rows.children.length;
    const added = this.#ids.slice(shown, shown + ROWS_AT_A_TIME).map((id) => this.#row(id));
    const left = this.#ids.length - shown - added.length;
    this.rows.append(...added);
    this.pin(this.#pinned);
    this.moreRows.hidden = !left;
    this.moreRows.textContent = `Show more of the other ${grouped(left)}`;
    return added[0] ?? {};
  }

  #row(id) {
    const fn = this.profile.functions[id];
    const cells = this.columns.slice(0, -1).map((column) => this.#cell(column, column.weigh(id)));
    const onclick = () => this.onFunction(fn === this.#pinned ? null : fn);
    return element("tr", {fn, onclick, tabIndex: -1}, ...cells, element("td", {}, functionLabel(fn)));
  }

  /** A change is a share of the base's whole, as in pprof. */
  #cell({isChange}, value) {
    const {selection} = this;
    const whole = (isChange && selection.whole.before) || selection.whole.weight;
    const write = (text) => (isChange ? signed(value, text) : text(value));
    const className = isChange ? (value > 0 ? "grew" : "shrank") : "user";
    const title = write((size) => weighed(size, selection));
    const cell = element("td", {className, title}, value ? write((size) => percent(size, whole)) : "");
    cell.style.setProperty("--share", `${(100 * Math.abs(value)) / whole}%`);
    return cell;
  }

  #focusRow(row) {
    for (const other of this.rows.children) other.tabIndex = other === row ? 0 : -1;
    row.focus();
  }

  #press(event) {
    const {key, target: row} = event;
    if (!["ArrowUp", "ArrowDown", "Enter", " "].includes(key)) return;
    event.preventDefault();
    if (!key.startsWith("Arrow")) return row.click();
    this.#focusRow((key === "ArrowUp" ? row.previousElementSibling : row.nextElementSibling) ?? row);
  }
}
