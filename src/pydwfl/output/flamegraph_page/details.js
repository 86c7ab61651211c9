// What is said about a box or a function: in the tooltip, and in the details that stay pinned.

/** What each end of a stack means. What to do about it is in the command's advice. */
const REASONS = new Map([
  ["[truncated]", "The stack was deeper than its recorded copy."],
  ["[other-stack]", "The caller is on a stack that was not copied."],
  ["[missing-binary]", "A file on the stack was not found."],
  ["[mismatched-binary]", "Only another build of a file on the stack was found."],
  ["[no-unwind-info]", "Nothing describes how to leave the outermost function shown."],
  ["[unmapped]", "The walk reached an address that no recorded mapping holds."],
  ["[bad-frame]", "The next step made no progress or no sense, so it was not taken."],
  ["[skid]", "The registers of a precise event were taken too late to show the caller."],
  ["[max-stack]", "The depth limit was reached."],
]);
const KIND_NAMES = {
  user: "User code",
  inlined: "Inlined into its caller",
  python: "Python function",
  interpreter: "Python's interpreter",
  kernel: "Kernel code",
  bundle: "Functions too narrow to draw. Zoom in to see them.",
  root: "Every chosen sample",
};
const LONGEST_SIGNATURE_IN_TOOLTIP = 300;
const PLACES_SHOWN = 3;
const NEIGHBOURS_SHOWN = 5;

const explain = (group) => REASONS.get(group.name) ?? "The outermost callers of these stacks are unknown.";
const heaviestFirst = (weights) => [...weights].sort((a, b) => b[1] - a[1]);

/** The heaviest of the places that `placeOf` gives for some sites, a line for each. A folder is told once. */
function places(sites, whole, placeOf) {
  const weights = new Map();
  for (const [site, weight] of sites) {
    const place = placeOf(site);
    if (place) weights.set(place, (weights.get(place) ?? 0) + weight);
  }
  const lines = heaviestFirst(weights).slice(0, PLACES_SHOWN).map(([place, weight], i, all) => {
    const folder = place.slice(0, place.lastIndexOf("/") + 1);
    const text = i && all[i - 1][0].startsWith(folder) ? place.slice(folder.length) : place;
    return weights.size > 1 ? `${text} (${percent(weight, whole)})` : text;
  });
  if (weights.size > PLACES_SHOWN) lines.push(`and ${weights.size - PLACES_SHOWN} more`);
  return lines.join("\n");
}

/** Pairs of a term and its text, for some named amounts and the sites that make up the weight `whole`. */
function factsOf(selection, amounts, sites, whole, more = {}) {
  const present = Object.entries(amounts).filter(([, amount]) => amount?.samples || amount?.before);
  const changed = selection.profile.base === null ? [] : present;
  return [
    ...present.map(([term, amount]) => [term, shareAndAmount(amount, selection)]),
    ...changed.map(([term, amount]) => [`Δ ${term.toLowerCase()}`, changeText(amount, selection)]),
    ...Object.entries(more),
    ["Module", places(sites, whole, ({module}) => module)],
    ["Source", places(sites, whole, ({file, line}) => (line ? `${file}:${line}` : file))],
  ].filter(([, text]) => text);
}

/** In the inverted view, a box's width is the sampled function's own weight, as reached by way of that box. */
function describeBox(box, focus) {
  const {fn, kind, selection} = box;
  const [sampled] = box.lineage.filter((step) => !(step instanceof Bundle));
  const more = {"Of zoom": focus.parent && box.depth > focus.depth && percent(box.weight, focus.weight)};
  let amounts = {Total: box, Self: box.self};
  if (box.isInverted && box.parent) {
    amounts = {Self: box, Total: box === sampled && amountAt(selection.functions.total, fn.id)};
    more["Sampled in"] = box !== sampled && sampled?.fn.short;
  }
  return {fn, kind, facts: factsOf(selection, amounts, box.sites, box.weight, more)};
}

function describeFunction(fn, selection) {
  const [total, self] = ["total", "self"].map((part) => amountAt(selection.functions[part], fn.id));
  const {callers, callees, sites} = selection.surroundings(fn);
  const facts = factsOf(selection, {Total: total, Self: self}, sites, total.weight);
  return {fn, kind: fn.kind, facts, neighbours: {"Called by": callers, "Calls": callees}};
}

function descriptionParts({fn, kind, facts}, longestSignature = Infinity) {
  const signature = fn.name.length > longestSignature ? `${fn.name.slice(0, longestSignature)}…` : fn.name;
  const rows = facts.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  if (fn.short !== fn.name) rows.push(element("dt", {}, "In full"), element("dd", {className: "full"}, signature));
  return [
    element("p", {className: "name"}, fn.short),
    element("p", {className: `kind ${kind}`}, kind === "incomplete" ? explain(fn) : KIND_NAMES[kind]),
    element("dl", {}, ...rows),
  ];
}

const tooltipParts = (box, focus) => descriptionParts(describeBox(box, focus), LONGEST_SIGNATURE_IN_TOOLTIP);

class Details {
  #text = "";

  constructor({details, description, copy}, onFunction) {
    Object.assign(this, {details, description, copy, onFunction});
    copy.onclick = () => this.copyText();
  }

  hide() {
    this.details.hidden = true;
  }

  showBox(box, focus) {
    const stack = box.lineage.filter((step) => step.fn.id).map((step) => `  ${step.fn.name}`);
    this.#show(describeBox(box, focus), [], ["Stack, innermost first:", ...(box.isInverted ? stack : stack.reverse())]);
  }

  showFunction(fn, selection) {
    const description = describeFunction(fn, selection);
    const [parts, lines] = [[], []];
    for (const [heading, weights] of Object.entries(description.neighbours)) {
      if (!weights.size) continue;
      const all = heaviestFirst(weights).map(([id, weight]) => {
        return [selection.profile.functions[id], percent(weight, selection.whole.weight)];
      });
      const items = all.slice(0, NEIGHBOURS_SHOWN).map(([other, share]) => this.#neighbour(other, share));
      if (all.length > items.length) items.push(element("li", {}, `and ${all.length - items.length} more`));
      parts.push(element("h2", {}, heading), element("ul", {}, ...items));
      lines.push(`${heading}:`, ...all.map(([other, share]) => `  ${share} ${other.name}`));
    }
    this.#show(description, parts, lines);
  }

  /** Where the clipboard is out of reach, as on a plain HTTP server, the text is left selected instead. */
  async copyText() {
    try {
      await navigator.clipboard.writeText(this.#text);
      this.copy.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(this.description);
    }
  }

  #neighbour(fn, share) {
    const onclick = () => {
      this.onFunction(fn);
      this.description.focus();
    };
    return element("li", {}, element("button", {onclick}, element("span", {}, share), functionLabel(fn)));
  }

  #show(description, moreParts, moreLines) {
    const facts = description.facts.map(([term, text]) => `${term}: ${text.replaceAll("\n", ", ")}`);
    this.#text = [description.fn.name, ...facts, ...moreLines, ""].join("\n");
    this.description.replaceChildren(...descriptionParts(description), ...moreParts);
    this.copy.textContent = "Copy";
    this.details.hidden = false;
  }
}
