// The menus of events, processes and threads. Processes and threads go by name, or one at a time by id.

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

/** The menu of processes or of threads. `name` and `id` are keys both of a context and of a view. */
class TaskMenu {
  constructor(select, name, id, onChoice) {
    Object.assign(this, {select, name, id});
    select.onchange = () => onChoice(select.selectedOptions[0].choice);
  }

  /** Offers the tasks of `contexts`, and gives the contexts of the chosen ones. A base has other ids. */
  offer(contexts, measure, view) {
    const {name, id} = this;
    const weightOf = (group) => group.reduce((sum, context) => sum + context[measure], 0);
    const ranked = (groups) => groups.sort((a, b) => weightOf(b) - weightOf(a));
    const own = contexts.filter((context) => !context.isBase);
    const whole = weightOf(own);
    const tasks = ranked(groupBy(own, (context) => `${context[name]}\n${context[id]}`));
    const share = (group) => (tasks.length > 1 ? ` · ${percent(weightOf(group), whole)}` : "");
    const each = tasks.map((task) => this.#option(task[0][name], task[0][id], share(task)));
    const namesakes = groupBy(tasks, ([context]) => context[name]).filter((group) => group.length > 1);
    const byName = ranked(namesakes.map((group) => Object.assign(group.flat(), {count: group.length})));
    const together = byName.map((group) => this.#option(group[0][name], "", ` ×${group.count}${share(group)}`));

    const all = this.#option("", "", `All ${grouped(tasks.length)}`);
    const isChosen = ({choice}) => choice[name] === view[name] && choice[id] === view[id];
    const isWanted = (context) => {
      const hasName = !view[name] || context[name] === view[name];
      return hasName && (!view[id] || context.isBase || context[id] === view[id]);
    };
    const note = own.some(isWanted) ? "" : " · no samples";
    const chosen = [all, ...together, ...each].find(isChosen) ?? this.#option(view[name], view[id], note);
    const isAlone = chosen === all && tasks.length === 1;
    const section = (label, options) => {
      const group = element("optgroup", {label});
      for (const option of options) group.append(option);
      return options.length ? [group] : [];
    };
    const sections = [...section("By name", together), ...section("One at a time", each)];
    this.select.replaceChildren(...(isAlone ? [] : [all]), ...sections);
    if (!isAlone && !chosen.isConnected) all.after(chosen);
    (isAlone ? each[0] : chosen).selected = true;
    this.select.disabled = isAlone;
    return contexts.filter(isWanted);
  }

  #option(name, id, suffix) {
    return element("option", {choice: {[this.name]: name, [this.id]: id}}, name + (id && ` (${id})`) + suffix);
  }
}

class Menus {
  constructor({event, process, thread}, profile, go) {
    this.profile = profile;
    this.select = event;
    // Events cannot be added together, so there is no option for all of them.
    this.events = profile.events;
    for (const name of this.events) event.append(new Option(name));
    event.disabled = this.events.length === 1;
    event.onchange = () => go({event: event.selectedIndex ? this.events[event.selectedIndex] : ""});
    this.processes = new TaskMenu(process, "process", "pid", (choice) => go({...choice, thread: "", tid: ""}));
    this.threads = new TaskMenu(thread, "thread", "tid", go);
  }

  /** Sets the menus to `view`, and gives its event, what that is weighed by, and the chosen contexts. */
  show(view) {
    this.select.selectedIndex = Math.max(0, this.events.indexOf(view.event));
    const event = this.events[this.select.selectedIndex];
    const ofEvent = this.profile.contexts.filter((context) => context.event === event);
    const measure = measureOf(ofEvent);
    const contexts = this.threads.offer(this.processes.offer(ofEvent, measure, view), measure, view);
    return {event, measure, contexts: new Set(contexts)};
  }
}
