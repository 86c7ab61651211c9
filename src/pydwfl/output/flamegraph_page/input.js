// Turns the pointer, touches and keys on the graph into the page's actions.

const TOOLTIP_MARGIN = 8;

function listenToPointer(page) {
  const {graph} = page;
  const {canvas, scroller, tooltip} = ui;
  let isTouch = false;
  canvas.onpointerdown = (event) => (isTouch = event.pointerType === "touch");
  canvas.onpointerleave = scroller.onscroll = () => (tooltip.hidden = true);
  canvas.onpointermove = (event) => {
    if (event.pointerType === "touch") return;
    const box = graph.boxAt(event);
    canvas.style.cursor = box ? "pointer" : "";
    if (box && (box !== graph.marked || tooltip.hidden)) {
      page.mark(box);
      tooltip.replaceChildren(...tooltipParts(box, graph.focus));
    }
    tooltip.hidden = !box;
    placeTooltip(event);
  };
  canvas.onclick = (event) => {
    // The first click of a double click has moved the boxes, so the second would hit another.
    if (!isTouch && event.detail > 1) return;
    const box = graph.boxAt(event);
    scroller.focus({preventScroll: true}); // Firefox would leave the keys with the search box.
    // A finger cannot hover, so its first tap only shows the details.
    if (!box || event.shiftKey || (isTouch && !isSameBox(box, graph.pinned))) page.pin(box);
    else page.zoom(box);
  };
  canvas.onmousedown = (event) => (event.shiftKey || event.detail > 1) && getSelection().removeAllRanges();
}

function placeTooltip({clientX, clientY}) {
  const {offsetWidth: width, offsetHeight: height} = ui.tooltip;
  const below = clientY + ROW_HEIGHT;
  const x = Math.min(clientX + TOOLTIP_MARGIN, innerWidth - width - TOOLTIP_MARGIN);
  const y = below + height < innerHeight ? below : clientY - ROW_HEIGHT - height;
  ui.tooltip.style.translate = `${Math.max(x, TOOLTIP_MARGIN)}px ${Math.max(y, TOOLTIP_MARGIN)}px`;
}

function listenToKeys(page) {
  document.onkeydown = (event) => {
    const action = !event.defaultPrevented && actionFor(page, event);
    if (!action) return;
    event.preventDefault();
    action();
  };
}

/** What a key does, unless it is the browser's or belongs to the control in focus. */
function actionFor(page, {key, target, ctrlKey, metaKey, altKey, shiftKey}) {
  const find = () => {
    ui.search.focus();
    ui.search.select();
  };
  const nextMatch = () => page.visitMatch(shiftKey ? -1 : 1);
  // The canvas has no text for the browser's own search to find.
  if (ctrlKey || metaKey || altKey) return key === "f" && !altKey ? find : null;
  if (target === ui.search) return {Enter: nextMatch, Escape: () => ui.scroller.focus()}[key];
  if (target.matches("select") || (target.matches("button, summary") && key === "Enter")) return null;
  if (key.startsWith("Arrow")) return target.closest("aside, #advice") ? null : () => page.move(key);
  return {
    "/": find,
    "n": nextMatch,
    "i": () => ui.invert.click(),
    "t": () => ui.showTable.click(),
    "p": () => ui.fold.hidden || ui.fold.click(),
    "c": () => ui.details.hidden || ui.copy.click(),
    "enter": () => page.zoom(page.graph.marked),
    "backspace": () => ui.back.click(),
    "escape": () => ui.reset.click(),
  }[key.toLowerCase()];
}
