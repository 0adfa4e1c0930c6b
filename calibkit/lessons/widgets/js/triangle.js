// Three classes. Each of `data.cases` has its classes, its inputs' probabilities and true classes,
// and the probabilities of the content-free input. Dividing by any probabilities makes the three
// boundaries meet at them.

const CENTRE = [1 / 3, 1 / 3, 1 / 3];
const scaled = (values) => values.map((value) => value / (3 * mean(values)));

function draw(root, data) {
  const parts = frame(root, data);
  const menu = control(add(parts.controls, "label", { class: "own-line" }, "Prompt "), "select");
  for (const one of data.cases) add(menu, "option", {}, one.name);
  const chosen = () => data.cases[menu.selectedIndex];
  const places = { Uncalibrated: () => CENTRE, Calibrated: () => chosen().content_free };
  const buttons = Object.entries(places).map(([name, place]) => {
    const button = keepKeys(add(parts.controls, "button", { class: "letter", type: "button" }, name));
    button.onclick = () => meetAt(place());
    return { button, place };
  });
  let meeting = CENTRE;
  let corners, title, regions, names, dots, empty, knob;

  const pixels = (p) => [0, 1].map((way) => 3 * mean(p.map((share, n) => share * corners[n][way])));

  function layOut(width) {
    const side = Math.min(width - 24, 480);
    const [top, bottom] = [46, 46 + 0.866 * side];
    const svg = canvas(parts.stage, side + 24, bottom + 26);
    svg.setAttribute("role", "img");
    svg.setAttribute("aria-label", "Each input's three probabilities, as a point in a triangle");
    corners = [[12, bottom], [12 + side / 2, top], [12 + side, bottom]];
    title = add(svg, "text", { class: "title", x: 2, y: 14 });
    regions = data.colours.map((fill) =>
      add(svg, "path", { fill, "fill-opacity": 0.13, stroke: "#555" }),
    );
    names = ["start", "middle", "end"].map((anchor, n) => {
      const [x, y] = corners[n];
      return add(svg, "text", { x, y: n === 1 ? y - 8 : y + 18, "text-anchor": anchor });
    });
    dots = add(svg, "g");
    empty = add(svg, "path", { d: DIAMOND, fill: AFTER, stroke: "white" });
    // Only this knob takes a drag, so the rest of the chart scrolls and zooms.
    const label = "Where the boundaries meet. Drag it, or use the arrow keys.";
    const role = { class: "knob", tabindex: 0, role: "application", "aria-label": label };
    knob = keepKeys(add(parts.stage, "div", role));
    Object.assign(knob, { onpointerdown: drag, onkeydown: step });
    legend(parts, [
      ["●", "inherit", "right"],
      ["○", "inherit", "wrong"],
      ["◆", AFTER, "the content-free input"],
      ["", "inherit", "A dot's colour is its true class."],
    ]);
    show();
  }

  /** Move the meeting point by some pixels from `start`, and keep it inside the triangle. */
  function nudge(start, right, down) {
    const up = -down / (corners[0][1] - corners[1][1]);
    const across = right / (corners[2][0] - corners[0][0]);
    const moved = [start[0] - across - up / 2, start[1] + up, start[2] + across - up / 2];
    meetAt(scaled(moved.map((share) => Math.max(share, 0.005))));
  }

  function drag(first) {
    const start = meeting;
    knob.setPointerCapture(first.pointerId);
    knob.onpointermove = (event) =>
      nudge(start, event.clientX - first.clientX, event.clientY - first.clientY);
    knob.onpointercancel = () => meetAt(start); // the browser took it for a pinch
    knob.onlostpointercapture = () => (knob.onpointermove = null);
  }

  function step(event) {
    const way = { ArrowLeft: [-6, 0], ArrowRight: [6, 0], ArrowUp: [0, -6], ArrowDown: [0, 6] };
    if (!way[event.key]) return;
    event.preventDefault();
    nudge(meeting, ...way[event.key]);
  }

  function meetAt(place) {
    meeting = place;
    const { classes, inputs, gold } = chosen();
    const onEdge = (without) => scaled(meeting.map((share, n) => (n === without ? 0 : share)));
    regions.forEach((region, n) => {
      const around = [onEdge((n + 1) % 3), meeting, onEdge((n + 2) % 3)].map(pixels);
      region.setAttribute("d", `M${[corners[n], ...around].join(" L")} Z`);
    });
    const answers = inputs.map((p) => {
      const divided = p.map((share, n) => share / meeting[n]);
      return divided.indexOf(Math.max(...divided));
    });
    [...dots.children].forEach((dot, row) => {
      dot.setAttribute("fill", answers[row] === gold[row] ? data.colours[gold[row]] : "none");
    });
    const right = answers.filter((answer, row) => answer === gold[row]).length;
    title.textContent = `${right} of ${gold.length} right (${percent(right / gold.length)})`;
    const count = (labels, n) => labels.filter((label) => label === n).length;
    const counts = classes.map((name, n) => `${name} ${count(answers, n)} (truly ${count(gold, n)})`);
    parts.summary.textContent = `The answers: ${counts.join(", ")}.`;
    for (const { button, place } of buttons) button.setAttribute("aria-pressed", place() === meeting);
    move(knob, ...pixels(meeting));
  }

  function show() {
    const { classes, inputs, gold, content_free } = chosen();
    names.forEach((name, n) => (name.textContent = classes[n]));
    dots.replaceChildren();
    inputs.forEach((p, row) => {
      move(add(dots, "circle", { r: 3, stroke: data.colours[gold[row]] }), ...pixels(p));
    });
    move(empty, ...pixels(content_free));
    meetAt(meeting);
  }

  menu.onchange = () => {
    meeting = CENTRE;
    show();
  };
  atEachWidth(parts.stage, layOut);
}
