// Loads the profile and starts the page. This script comes last.

const ADVICE_WIDTH = 760; // In a narrower window, the advice starts folded.

try {
  const data = JSON.parse(ui.profile.textContent);
  const profile = await Profile.load(data);
  ui.adviceLines.append(...data.advice.map((line) => element("li", {}, line)));
  ui.advice.hidden = !data.advice.length;
  ui.advice.open = profile.sites.some((site) => site.kind === "incomplete") && innerWidth > ADVICE_WIDTH;
  if (profile.contexts.some((context) => !context.isBase)) {
    await new Page(profile).whole;
  } else {
    ui.message.textContent = "There are no samples to show.";
    for (const part of [ui.controls, ui.legend, ui.time, ui.table, ui.statusLine]) part.hidden = true;
    ui.advice.open = true;
  }
} catch (error) {
  ui.message.hidden = false;
  ui.message.textContent = `This browser cannot show the graph: ${error}`;
}
ui.scroller.setAttribute("aria-busy", false);
