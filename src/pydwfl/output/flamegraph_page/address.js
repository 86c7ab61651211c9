// Keeps the view in the page's address and in the browser's history.

/** A view is all that the user has chosen. Each part is text, and empty by default. */
const FIRST_VIEW = {
  event: "",
  process: "",
  pid: "",
  thread: "",
  tid: "",
  time: "",
  fold: "",
  invert: "",
  zoom: "", // the path of the box in focus
  invertedZoom: "",
  search: "",
  pin: "", // the path of the box whose details are shown
  fn: "", // or the id of such a function
  sort: "",
  noTable: "",
  scroll: "",
};
// Browsers refuse a page that rewrites its address many times a second.
const AMEND_DELAY = 150;

const writePath = (path) => path.map((step) => [step].flat().map((n) => n.toString(36)).join("-")).join(".");

function readPath(text) {
  const steps = text.split(".").filter(Boolean).map((step) => step.split("-").map((n) => parseInt(n, 36)));
  return steps.map((numbers) => (numbers.length > 1 ? numbers : numbers[0]));
}

class Address {
  #unwritten = null;
  #timer = null;
  /** How many of this page's views lie behind the present one. */
  depth = history.state?.depth ?? 0;

  /** `onView` hears of each view that the browser goes to. */
  constructor(onView) {
    addEventListener("popstate", ({state}) => {
      this.#unwritten = null;
      this.depth = state?.depth ?? 0;
      onView(this.view);
    });
  }

  get view() {
    const given = new URLSearchParams(location.hash.slice(1));
    return Object.fromEntries(Object.keys(FIRST_VIEW).map((key) => [key, given.get(key) ?? ""]));
  }

  /** Makes `view` a step of its own, which Back undoes. */
  push(view) {
    this.#flush();
    history.pushState({depth: ++this.depth}, "", this.#urlOf(view));
  }

  amend(view) {
    this.#unwritten = view;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#flush(), AMEND_DELAY);
  }

  back() {
    if (!this.depth) return;
    this.#flush();
    this.depth--; // At once, so that a second press cannot leave the page.
    history.back();
  }

  #flush() {
    if (this.#unwritten) history.replaceState({depth: this.depth}, "", this.#urlOf(this.#unwritten));
    this.#unwritten = null;
  }

  #urlOf(view) {
    const given = new URLSearchParams(Object.entries(view).filter(([, text]) => text));
    return Object.assign(new URL(location.href), {hash: given.toString().replaceAll("%2C", ",")});
  }
}
