// The strip of activity over time. A range is its first slice of time, and the one after its last.

const LEAST_DRAG = 4;
const STEPS_BY_KEY = 32;

class Strip {
  #range = null;
  #contexts = null;
  /** For each chain, whether it is of those contexts. */
  #counted = null;
  /** While a pointer is down: where it went down, and the range that it has drawn. */
  #drag = null;

  constructor({time, strip, range, wholeTime}, profile, palette, onRange) {
    Object.assign(this, {canvas: strip, label: range, wholeTime, profile, palette, onRange});
    time.hidden = profile.slices < 2;
    strip.onpointerdown = (event) => {
      strip.setPointerCapture(event.pointerId);
      this.#drag = {x: event.clientX, range: null};
    };
    strip.onpointermove = (event) => this.#move(event);
    strip.onpointerup = () => this.#drag && this.#drop(this.#drag.range);
    strip.onpointercancel = () => this.#drop(this.#range);
    strip.onkeydown = (event) => this.#press(event);
    wholeTime.onclick = () => {
      onRange("");
      strip.focus();
    };
    new ResizeObserver(() => this.paint()).observe(strip);
  }

  /** The range that the address gives as "A,B" in seconds, if it holds any slice. */
  parse(text) {
    const {slices, sliceTime} = this.profile;
    const slice = (seconds) => Math.max(0, Math.min(slices, Math.round((seconds * 1e9) / sliceTime)));
    const [first, end] = text.split(",").map(slice);
    return first < end ? [first, end] : null;
  }

  /** Shows when some contexts were sampled, and when in a stack that has a match. */
  show({contexts, measure}, matches, range) {
    const {profile} = this;
    const isNew = contexts !== this.#contexts;
    if (isNew) this.#counted = new Uint8Array(profile.chains.map(({context}) => !context.isBase && contexts.has(context)));
    const [counted, byPeriod] = [this.#counted, measure === "period"];
    const barsOf = (found) => {
      const bars = new Float64Array(profile.slices);
      profile.forEachMoment((chain, slice, samples, period) => {
        if (counted[chain] && (!found || found.isIn(chain))) bars[slice] += byPeriod ? period : samples;
      });
      return bars;
    };
    this.bars = [isNew ? barsOf(null) : this.bars[0], matches ? barsOf(matches) : []];
    this.#contexts = contexts;
    this.#range = range;
    this.paint();
  }

  paint() {
    if (!this.bars) return;
    const {canvas, palette} = this;
    const {slices} = this.profile;
    const {clientWidth: width, clientHeight: height} = canvas;
    const range = this.#drag?.range ?? this.#range;
    const [first, end] = range ?? [0, slices];
    const pen = freshPen(canvas, width, height);
    const left = (slice) => Math.round((slice * width) / slices);
    const gap = width / slices >= 4 ? 1 : 0;
    const scale = (height - 2) / Math.max(...this.bars[0]);
    ["activity", "match"].forEach((colour, layer) => {
      this.bars[layer].forEach((weight, slice) => {
        const tall = weight && Math.max(1, weight * scale);
        const isFaded = slice < first || slice >= end;
        if (!slice || slice === first || slice === end) pen.fillStyle = palette.plain(colour, isFaded);
        pen.fillRect(left(slice), height - tall, left(slice + 1) - left(slice) - gap, tall);
      });
    });
    pen.strokeStyle = palette.text;
    if (range) pen.strokeRect(left(first) + 0.5, 0.5, left(end) - left(first) - 1, height - 1);
    this.label.value = `${this.#seconds(first)} to ${this.#seconds(end)} s`;
    this.wholeTime.hidden = !this.#range;
  }

  #seconds(slice) {
    return Number(((slice * this.profile.sliceTime) / 1e9).toFixed(6));
  }

  #move({clientX}) {
    if (!this.#drag || (!this.#drag.range && Math.abs(clientX - this.#drag.x) < LEAST_DRAG)) return;
    const {slices} = this.profile;
    const {left, width} = this.canvas.getBoundingClientRect();
    const sliceAt = (x) => Math.max(0, Math.min(slices - 1, Math.floor(((x - left) / width) * slices)));
    const ends = [sliceAt(this.#drag.x), sliceAt(clientX)];
    this.#drag.range = [Math.min(...ends), Math.max(...ends) + 1];
    this.paint();
  }

  #drop(range) {
    this.#drag = null;
    const isPart = range && range[1] - range[0] < this.profile.slices;
    this.onRange(isPart ? range.map((slice) => this.#seconds(slice)).join() : "");
    this.paint();
  }

  /** An arrow moves the range's start, and with Shift its end. */
  #press(event) {
    const direction = {ArrowLeft: -1, ArrowRight: 1}[event.key];
    if (!direction || event.altKey) return;
    event.preventDefault();
    const {slices} = this.profile;
    const step = direction * Math.ceil(slices / STEPS_BY_KEY);
    const [first, end] = this.#range ?? [0, slices];
    const within = (slice, least, most) => Math.max(least, Math.min(slice + step, most));
    this.#drop(event.shiftKey ? [first, within(end, first + 1, slices)] : [within(first, 0, end - 1), end]);
  }
}
