// What the explorables share. Python joins this file to each one's own, which defines `draw`.
// Text is always set as text, never as markup.

const [BEFORE, AFTER] = ["#D55E00", "#0072B2"];
const CLASS_COLOURS = ["#CC79A7", "#009E73"];
const DIAMOND = "M0 -8 l8 8 l-8 8 l-8 -8 z";
const SHAPES = ["svg", "g", "line", "circle", "text", "path", "rect"];

function add(parent, tag, attributes = {}, text = "") {
  const node = SHAPES.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const percent = (share) => `${Number((100 * share).toFixed(1))}%`;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const move = (node, x, y = 0) => (node.style.transform = `translate(${x}px, ${y}px)`);

/** An explorable's parts, from top to bottom. */
function frame(root, data) {
  root.replaceChildren();
  const box = add(root, "div", { class: "calibkit calibkit-explorable" });
  add(box, "p", { class: "question" }, data.question);
  add(box, "p", {}, data.hint);
  return {
    controls: add(box, "div", { class: "controls" }),
    stage: add(box, "div", { class: "stage" }),
    summary: add(box, "p", { class: "summary", "aria-live": "polite" }),
    source: add(box, "p", { class: "source" }, data.source),
  };
}

/** The arrow keys belong to a focused control here, and not to the notebook around it. */
function keepKeys(node) {
  node.setAttribute("data-lm-suppress-shortcuts", "true");
  return node;
}

/** A control. The browser must not restore its value after Back, since the chart starts afresh. */
function control(parent, tag, attributes = {}) {
  return keepKeys(add(parent, tag, { ...attributes, autocomplete: "off" }));
}

/** Fill the stage now and whenever its width changes, so that text keeps its size on any screen. */
function atEachWidth(stage, layOut) {
  let last;
  function fit() {
    const width = Math.floor(stage.getBoundingClientRect().width) || last || 760; // 0 while hidden
    if (width === last) return;
    last = width;
    stage.replaceChildren();
    layOut(width);
  }
  fit();
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(stage);
}

/** An SVG whose units are pixels. */
function canvas(stage, width, height) {
  return add(stage, "svg", { width, height, viewBox: `0 0 ${width} ${height}` });
}

/** A pointer's place in an SVG's own units. */
function pointIn(svg, event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
}

function axis(svg, x, y, ticks, format, name) {
  add(svg, "line", { class: "rule", x1: x(ticks[0]), x2: x(ticks.at(-1)), y1: y, y2: y });
  const every = Math.ceil(38 / (x(ticks[1]) - x(ticks[0]))); // only as many numbers as fit
  ticks.forEach((tick, n) => {
    add(svg, "line", { class: "rule", x1: x(tick), x2: x(tick), y1: y, y2: y + 4 });
    if (n % every) return;
    add(svg, "text", { x: x(tick), y: y + 17, "text-anchor": "middle" }, format(tick));
  });
  const middle = (x(ticks[0]) + x(ticks.at(-1))) / 2;
  add(svg, "text", { x: middle, y: y + 34, "text-anchor": "middle" }, name);
}

/** A button for each example's label. Gives a function that finds the run of those labels. */
function labelButtons(controls, data, changed) {
  const labels = [...data.start].map(Number);
  add(controls, "span", { class: "own-line" }, "The examples' labels, first to last:");
  labels.forEach((_, place) => {
    const button = keepKeys(add(controls, "button", { class: "label", type: "button" }));
    const show = () => {
      const name = data.classes[labels[place]];
      button.textContent = name;
      button.setAttribute("aria-label", `Example ${place + 1}: ${name}`);
      button.style.background = `${CLASS_COLOURS[labels[place]]}55`;
    };
    button.onclick = () => {
      labels[place] = 1 - labels[place];
      show();
      changed();
    };
    show();
  });
  return () => data.runs[labels.join("")];
}

/** Each input as a dot, in piles of up to `pile` pixels: upwards for the second class. */
function piles(stage, data, width, pile, colour) {
  const [top, bins] = [44, Math.round(width / 14)];
  const [middle, bottom] = [top + pile, top + 2 * pile];
  const svg = canvas(stage, width, bottom + 44);
  svg.setAttribute("role", "img");
  const x = (p) => 16 + p * (width - 32);
  const title = add(svg, "text", { class: "title", x: 2, y: 14 });
  add(svg, "line", { class: "rule faint", x1: x(0), x2: x(1), y1: middle, y2: middle });
  axis(svg, x, bottom + 4, [0, 0.25, 0.5, 0.75, 1], String, `Probability of ${data.classes[1]}`);
  const dots = data.gold.map((side) =>
    add(svg, "circle", { class: "moves", r: 3, stroke: CLASS_COLOURS[side] }),
  );
  const line = add(svg, "g", { class: "moves threshold" });
  add(line, "line", { y1: top - 12, y2: bottom + 4, stroke: colour, "stroke-width": 2.5 });
  const handle = add(line, "circle", { cy: top - 12, r: 6, fill: colour });

  function place(positive) {
    const counts = {};
    const bin = (row) => `${data.gold[row]} ${Math.floor(positive[row] * bins)}`;
    const heights = dots.map((_, row) => (counts[bin(row)] = (counts[bin(row)] ?? 0) + 1));
    const step = Math.min(7, (middle - top) / Math.max(...heights));
    dots.forEach((dot, row) => {
      const up = data.gold[row] ? -1 : 1;
      move(dot, x(positive[row]), middle + up * heights[row] * step);
    });
  }

  function cutAt(positive, cut) {
    move(line, x(cut));
    const right = positive.map((p, row) => Number(p > cut) === data.gold[row]);
    dots.forEach((dot, row) => {
      dot.setAttribute("fill", right[row] ? CLASS_COLOURS[data.gold[row]] : "none");
    });
    const count = right.filter(Boolean).length;
    const text = `${count} of ${right.length} right (${percent(count / right.length)})`;
    svg.setAttribute("aria-label", `With the threshold at ${cut.toFixed(2)}, ${text}`);
    return text;
  }

  return { svg, title, line, handle, x, bottom, place, cutAt };
}

/** A line of keys under the chart. Each is a sign, its colour and its meaning. */
function legend(parts, keys) {
  const line = add(parts.stage, "div", { class: "legend" });
  for (const [sign, colour, meaning] of keys) {
    const key = add(line, "span");
    add(key, "span", { style: `color: ${colour}` }, sign);
    add(key, "span", {}, ` ${meaning}`);
  }
}

function pileLegend(parts, data) {
  const keys = [1, 0].map((side) => ["●", CLASS_COLOURS[side], `truly ${data.classes[side]}`]);
  legend(parts, [...keys, ["○", "inherit", "on the wrong side of the threshold"]]);
}
