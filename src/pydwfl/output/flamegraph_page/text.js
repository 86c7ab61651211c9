// How the page writes names and numbers. Recorded text reaches the document only as text nodes.

const TIME_UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const grouped = new Intl.NumberFormat("en").format;
const counted = (samples) => `${grouped(samples)} sample${samples === 1 ? "" : "s"}`;
const signed = (change, write) => `${change < 0 ? "−" : change > 0 ? "+" : ""}${write(Math.abs(change))}`;

/** `name` in at most `room` characters, as `fitted` in short_names.py has it. */
function fitted(name, room) {
  if (name.length <= room) return name;
  const scopeEnd = name.indexOf("::", name.length - room - 1);
  if (scopeEnd >= 0) return `…${name.slice(scopeEnd + 2)}`;
  const own = name.split("::").at(-1);
  return own.length <= room ? own : `${own.slice(0, room - 1)}…`;
}

function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 0.01 ? "<0.01%" : `${share.toFixed(share > 0 && share < 1 ? 2 : 1)}%`;
}

function duration(nanoseconds) {
  const rounded = Number(nanoseconds.toPrecision(3));
  const [size, unit] = TIME_UNITS.find(([size]) => rounded >= size) ?? [1, "ns"];
  return `${grouped(rounded / size)} ${unit}`;
}

/** Such as "3 ms" or "600 cycles". */
function weighed(weight, {event, measure, profile}) {
  if (measure === "samples") return counted(weight);
  return profile.clocks.includes(event) ? duration(weight) : `${grouped(weight)} ${event}`;
}

/** Such as "12 samples · 3 ms". */
function amountText({weight, samples}, selection) {
  return counted(samples) + (selection.measure === "samples" ? "" : ` · ${weighed(weight, selection)}`);
}

function shareAndAmount(amount, selection) {
  return `${percent(amount.weight, selection.whole.weight)} · ${amountText(amount, selection)}`;
}

/** Such as "+2 ms (+50.0%), from 4 ms". */
function changeText({weight, before}, selection) {
  const change = signed(weight - before, (size) => weighed(size, selection));
  if (!before) return weight ? `${change}, new` : "none";
  const share = signed(weight - before, (size) => percent(size, before));
  return `${change} (${share}), from ${weighed(before, selection)}`;
}
