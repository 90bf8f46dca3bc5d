// The page can be read without this script, which adds zoom, copying, finding and keys.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const hasModifier = event => event.ctrlKey || event.metaKey || event.altKey;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Opens whatever hides the target, and takes the eye and the keyboard there.
function reveal(target) {
  for (let x = target.closest("details"); x; x = x.parentElement.closest("details")) x.open = true;
  target.tabIndex = -1;
  target.focus({preventScroll: true});
  target.scrollIntoView();
}

function followLinks() {
  const named = hash => document.getElementById(hash.slice(1));
  document.addEventListener("click", event => {
    const hash = event.target.closest("a[href^='#']")?.getAttribute("href");
    if (hash && !event.defaultPrevented) reveal(named(hash));
  });
  if (named(location.hash)) reveal(named(location.hash));
}

// The controls of a group share one tab stop, and the arrow keys move among them.
function shareTabStop(group) {
  const controls = () => all("a[href], button, summary, input", group);
  const choose = chosen => controls().forEach(x => { x.tabIndex = x === chosen ? 0 : -1; });
  const isShown = x => !x.closest("[hidden]") && !(x.matches("summary") ? x.parentElement.parentElement : x).closest("details:not([open])");
  const moves = {ArrowDown: 1, ArrowUp: -1};
  choose(controls()[0]);
  group.addEventListener("focusin", event => {
    if (controls().includes(event.target) && !group.matches("search")) choose(event.target);
  });
  group.addEventListener("keydown", event => {
    const shown = controls().filter(isShown), at = shown.indexOf(event.target);
    const next = at >= 0 && !hasModifier(event) && shown[at + moves[event.key]];
    if (next) {
      event.preventDefault();
      next.focus();
    }
  });
}

// The browser pans, by scrolling. Zooming changes the size of the picture.
function zoomable(figure) {
  const view = figure.querySelector(".viewport"), svg = view.querySelector("svg");
  const {width, height} = svg.viewBox.baseVal;
  const STEP = 1.3, LEGIBLE = 0.75, LARGEST = 4, PAN = 80;
  let scale = 1, drag = null;

  const widthFits = () => Math.min((view.clientWidth - 2) / width, 1);
  const allFits = () => Math.min(widthFits(), (parseFloat(getComputedStyle(view).maxHeight) - 4) / height);

  // What lies at (x, y) in the viewport stays there.
  function zoom(wanted, x = view.clientWidth / 2, y = view.clientHeight / 2) {
    const frame = view.getBoundingClientRect(), old = svg.getBoundingClientRect();
    const left = (frame.left + x - old.left) / scale, top = (frame.top + y - old.top) / scale;
    scale = Math.min(Math.max(wanted, allFits()), LARGEST);
    svg.setAttribute("width", width * scale);
    svg.setAttribute("height", height * scale);
    view.scrollTo(left * scale - x, top * scale - y);
  }

  const actions = {
    "+": () => zoom(scale * STEP),
    "=": () => zoom(scale * STEP),
    "-": () => zoom(scale / STEP),
    "0": () => zoom(0),
    ArrowLeft: () => view.scrollBy(-PAN, 0),
    ArrowRight: () => view.scrollBy(PAN, 0),
    ArrowUp: () => view.scrollBy(0, -PAN),
    ArrowDown: () => view.scrollBy(0, PAN),
  };
  view.addEventListener("keydown", event => {
    if (actions[event.key] && !hasModifier(event)) {
      event.preventDefault();
      actions[event.key]();
    }
  });
  all("button", figure).forEach(x => x.addEventListener("click", actions[x.dataset.key]));
  // A pinch on a touchpad comes as a wheel with Ctrl.
  view.addEventListener("wheel", event => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const frame = view.getBoundingClientRect(), turn = Math.max(-30, Math.min(event.deltaY, 30));
    zoom(scale * Math.exp(-turn / 120), event.clientX - frame.left, event.clientY - frame.top);
  }, {passive: false});

  svg.addEventListener("dragstart", event => event.preventDefault());
  svg.addEventListener("pointerdown", event => {
    drag = event.pointerType === "mouse" && {x: event.clientX, y: event.clientY, left: view.scrollLeft, top: view.scrollTop};
  });
  svg.addEventListener("pointermove", event => {
    if (!drag || event.buttons !== 1) return;
    const dx = event.clientX - drag.x, dy = event.clientY - drag.y;
    if (Math.hypot(dx, dy) > 4) svg.setPointerCapture(event.pointerId);  // So it ends in no click.
    view.scrollTo(drag.left - dx, drag.top - dy);
  });

  // It starts legible, at its first box. One in a closed part has no size until that is opened.
  const watcher = new ResizeObserver(() => {
    if (!view.clientWidth) return;
    watcher.disconnect();
    zoom(allFits() >= LEGIBLE ? allFits() : Math.max(widthFits(), LEGIBLE));
    const boxes = all(".box", svg).map(x => x.getBoundingClientRect());
    const first = boxes.reduce((a, b) => b.top < a.top ? b : a), frame = view.getBoundingClientRect();
    view.scrollTo(view.scrollLeft + first.left + first.width / 2 - frame.left - frame.width / 2, 0);
  });
  watcher.observe(view);
}

// Pointing at an op or a step lights up all that belongs to the same steps, in both pictures.
function lightUp(pair) {
  const stepsOf = box => box?.dataset.steps?.split(" ") ?? [];
  const light = steps => all(".box", pair).forEach(x => x.classList.toggle("lit", stepsOf(x).some(step => steps.includes(step))));
  pair.addEventListener("pointerover", event => light(stepsOf(event.target.closest(".box"))));
  pair.addEventListener("pointerleave", () => light([]));
}

async function copy(button) {
  const text = button.parentElement.querySelector("pre").textContent;
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {  // That needs a secure page, and a frame may forbid it.
    const field = document.body.appendChild(element("textarea", {value: text, style: "position: fixed; top: 0; opacity: 0"}));
    field.select();
    isCopied = document.execCommand("copy");
    field.remove();
    button.focus();
  }
  button.textContent = isCopied ? "Copied" : "Not copied";
  setTimeout(() => { button.textContent = "Copy"; }, 1500);
}

// It searches the lists of names, which the browser's own search finds too.
function findNames(search) {
  const input = search.querySelector("input"), found = search.querySelector("#found");
  const MOST = 50;
  let lines;

  function marked(text, start, length) {
    return [text.slice(0, start), element("mark", {}, text.slice(start, start + length)), text.slice(start + length)];
  }

  function hit({list, text, start}, wanted) {
    const at = text.toLowerCase().indexOf(wanted), step = list.dataset.step;
    const chip = element("span", {className: "chip", style: list.closest(".step")?.style.cssText ?? ""}, step || "no step");
    const link = element("a", {href: `#${step || "plan"}`, tabIndex: -1}, chip, element("span", {}, ...marked(text, at, wanted.length)));
    link.addEventListener("click", event => {
      event.preventDefault();
      found.hidden = true;
      all(".names mark").forEach(old => old.replaceWith(old.textContent));
      list.replaceChildren(...marked(list.textContent, start + at, wanted.length));
      reveal(list);
      // The step's heading is the better place to land, if the name shows from there.
      list.closest(".step")?.scrollIntoView();
      const mark = list.querySelector("mark");
      if (mark.getBoundingClientRect().bottom > innerHeight) mark.scrollIntoView({block: "center"});
    });
    return element("li", {}, link);
  }

  function show() {
    lines ??= all(".names pre").flatMap(list =>
      [...list.textContent.matchAll(/\S.*/g)].map(x => ({list, text: x[0], start: x.index, lower: x[0].toLowerCase()})));
    const wanted = input.value.trim().toLowerCase();
    const hits = wanted ? lines.filter(line => line.lower.includes(wanted)) : [];
    // A whole name comes before the longer ones that hold it.
    const isWhole = line => line.lower.split(/[\s,;]+/).includes(wanted);
    const best = [...hits.filter(isWhole), ...hits.filter(line => !isWhole(line))].slice(0, MOST);
    found.hidden = !wanted;
    found.querySelector("ul").replaceChildren(...best.map(line => hit(line, wanted)));
    found.querySelector("p").textContent = hits.length
      ? `${hits.length.toLocaleString("en")} found${hits.length > MOST ? `, of which ${MOST} are shown` : ""}`
      : "Nothing has that name. A node that changes nothing, or gives only sizes or constants, is gone since the import.";
  }

  search.hidden = false;
  input.addEventListener("input", show);
  input.addEventListener("focus", () => input.value && show());
  search.addEventListener("keydown", event => {
    if (event.key === "Enter" && event.target === input) found.querySelector("a")?.click();
    if (event.key === "Escape") event.target.blur();
  });
  search.addEventListener("focusout", event => { found.hidden ||= !search.contains(event.relatedTarget); });
  found.tabIndex = -1;  // So that a click in it is no loss of focus.
}

function shortcut(event) {
  if (event.target.matches("input") || hasModifier(event)) return;
  const target = all("[aria-keyshortcuts]").find(x => x.getAttribute("aria-keyshortcuts") === event.key);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) {
    target.focus();
    target.select();
  } else {
    target.click();
  }
}

all(".graph").forEach(zoomable);
all(".part > .pair").forEach(lightUp);
all("[data-group]").forEach(shareTabStop);
all(".copy").forEach(button => button.addEventListener("click", () => copy(button)));
findNames(document.querySelector("search"));
followLinks();
document.addEventListener("keydown", shortcut);
document.querySelector(".keys").hidden = false;
