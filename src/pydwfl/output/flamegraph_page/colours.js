// The colours of the canvases, which are read from the style sheet's theme.

const KINDS = ["user", "inlined", "python", "interpreter", "kernel", "incomplete", "root", "bundle"];

/** Two numbers in [-1, 1] that depend on the name alone, so that a function keeps its shade. */
function shadeOf(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = Math.imul(hash ^ name.charCodeAt(i), 0x9e3779b1) >>> 1;
  return [((hash >> 8) & 255) / 127.5 - 1, ((hash >> 20) & 255) / 127.5 - 1];
}

class Palette {
  constructor(onChange) {
    this.#read();
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
      this.#read();
      onChange();
    });
  }

  plain(name, faded) {
    return this.#css(this[name], faded);
  }

  /** By the kind of code, or against a base by how much the box has changed. */
  ofBox({fn, kind, weight, before, selection}, faded) {
    if (selection.profile.base !== null) {
      const change = (weight - before) / (Math.max(weight, before) || 1);
      const [hue, ...full] = change > 0 ? this.grew : this.shrank;
      const between = (from, part) => from + (full[part] - from) * Math.sqrt(Math.abs(change));
      return this.#css([hue, ...this.same.slice(1).map(between)], faded);
    }
    const [hue, saturation, lightness] = this[kind];
    const [turn, lift] = fn.id && kind !== "incomplete" ? (fn.shade ??= shadeOf(fn.name)) : [0, 0];
    return this.#css([hue + 7 * turn, saturation, lightness + 4 * lift], faded);
  }

  #css([hue, saturation, lightness], faded) {
    const [opacity, vividness] = faded ? this.faded : [1, 1];
    return `hsl(${hue} ${saturation * vividness}% ${lightness}% / ${opacity})`;
  }

  #read() {
    const style = getComputedStyle(document.body);
    const read = (name) => style.getPropertyValue(`--${name}`).trim();
    for (const name of ["text", "ink", "mono"]) this[name] = read(name);
    for (const name of [...KINDS, "match", "activity", "grew", "same", "shrank", "faded"]) {
      this[name] = read(name).split(" ").map(parseFloat);
    }
  }
}

/** Sizes a canvas for the screen's density and clears it. Its pen then draws in CSS pixels. */
function freshPen(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}
