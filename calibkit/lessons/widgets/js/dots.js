// Every prompt is a dot. `data.groups` each have a name, and dots with a lane, a description, and
// their accuracy before and after calibration.

function draw(root, data) {
  const parts = frame(root, data);
  const label = add(parts.controls, "label");
  const calibrate = control(label, "input", { type: "checkbox", role: "switch" });
  add(label, "span", {}, " Calibrate");

  const groups = data.groups.map((group) => ({
    name: group.name,
    dots: group.dots.map((dot) => ({ ...dot })),
  }));
  const all = groups.flatMap((group) => group.dots);
  const least = Math.min(data.chance, ...all.flatMap((dot) => [dot.before, dot.after]));
  const first = Math.max(Math.ceil(10 * least) - 1, 0);
  const accuracy = (dot) => (calibrate.checked ? dot.after : dot.before);
  let [chosen, pinned] = [null, false];
  let svg, x, ring, trail;

  function layOut(width) {
    const ticks = Array.from({ length: 11 - first }, (_, step) => (first + step) / 10);
    x = (share) => 20 + ((share - ticks[0]) / (1 - ticks[0])) * (width - 40);
    const bands = groups.map((group) => (group.dots.length > 20 ? 110 : 50));
    const bottom = 18 + bands.reduce((sum, band) => sum + band + 36, 0);
    svg = keepKeys(canvas(parts.stage, width, bottom + 42));
    svg.classList.add("pickable");
    svg.setAttribute("tabindex", 0);
    svg.setAttribute("role", "application");
    svg.setAttribute("aria-label", `Each prompt's accuracy. ${data.hint}`);
    axis(svg, x, bottom, ticks, percent, "Accuracy");
    add(svg, "text", { x: x(data.chance), y: 12, "text-anchor": "middle" }, "chance");

    let top = 18;
    groups.forEach((group, number) => {
      const [band, lanes] = [bands[number], Math.max(...group.dots.map((dot) => dot.lane)) + 1];
      const chance = { x1: x(data.chance), x2: x(data.chance), y1: top + 24, y2: top + band + 30 };
      add(svg, "rect", { class: "band", x: 0, y: top, width, height: band + 30, rx: 4 });
      add(svg, "line", { class: "rule dotted", ...chance });
      add(svg, "text", { class: "title", x: 6, y: top + 17 }, group.name);
      const caption = { class: "caption", x: width - 6, y: top + 17, "text-anchor": "end" };
      group.caption = add(svg, "text", caption);
      for (const dot of group.dots) {
        dot.y = top + 26 + ((dot.lane + 0.5) * band) / lanes;
        dot.node = add(svg, "circle", { class: "moves dot", r: 3.6, "fill-opacity": 0.65 });
      }
      top += band + 36;
    });
    trail = add(svg, "line", { class: "trail" });
    ring = add(svg, "circle", { class: "moves ring", r: 8, visibility: "hidden" });
    Object.assign(svg, { onpointerdown: press, onpointermove: point, onkeydown: step });
    show();
  }

  function show() {
    for (const dot of all) {
      move(dot.node, x(accuracy(dot)), dot.y);
      dot.node.setAttribute("fill", calibrate.checked ? AFTER : BEFORE);
    }
    for (const { dots, caption } of groups) {
      const values = dots.map(accuracy);
      caption.textContent = `mean ${percent(mean(values))}, worst ${percent(Math.min(...values))}`;
    }
    choose(chosen, pinned, true);
  }

  /** Ring a dot. When the dots move, the ring travels with its own. */
  function choose(dot, pin, travelling = false) {
    [chosen, pinned] = [dot, pin];
    parts.summary.textContent = dot
      ? `${dot.about}: ${percent(dot.before)} uncalibrated, ${percent(dot.after)} calibrated.`
      : "No dot is chosen yet.";
    for (const mark of [ring, trail]) mark.setAttribute("visibility", dot ? "visible" : "hidden");
    if (!dot) return;
    ring.classList.toggle("pinned", pin);
    ring.classList.toggle("moves", travelling);
    move(ring, x(accuracy(dot)), dot.y);
    const ends = { x1: x(dot.before), x2: x(dot.after), y1: dot.y, y2: dot.y };
    for (const [name, value] of Object.entries(ends)) trail.setAttribute(name, pin ? value : 0);
  }

  function nearest(event) {
    const place = pointIn(svg, event);
    const distance = (dot) => Math.hypot(x(accuracy(dot)) - place.x, dot.y - place.y);
    return all.reduce((best, dot) => (distance(dot) < distance(best) ? dot : best));
  }

  function press(event) {
    const [dot, before] = [nearest(event), [chosen, pinned]];
    svg.onpointercancel = () => choose(...before); // the browser took it for a scroll or a pinch
    choose(dot, !(pinned && dot === chosen));
  }

  function point(event) {
    const dot = nearest(event);
    if (dot !== chosen && (event.buttons || !pinned)) choose(dot, Boolean(event.buttons));
  }

  function step(event) {
    const along = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    const across = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!along && !across) return;
    event.preventDefault();
    if (!chosen) return choose(all[0], true);
    const number = groups.findIndex((group) => group.dots.includes(chosen));
    const { dots } = groups.at((number + (across ?? 0)) % groups.length);
    choose(dots.at(across ? 0 : (dots.indexOf(chosen) + along) % dots.length), true);
  }

  calibrate.onchange = show;
  atEachWidth(parts.stage, layOut);
}
