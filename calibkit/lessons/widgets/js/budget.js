// What some labels buy. `data.groups[name][use]` has the accuracy for each of `data.counts`.

function draw(root, data) {
  const parts = frame(root, data);
  const label = add(parts.controls, "label", {}, "Number of labels ");
  const start = { type: "range", min: 0, max: data.counts.length - 1, step: 1, value: data.start };
  const slider = control(label, "input", start);
  const count = add(parts.controls, "b");
  const all = Object.values(data.groups).flatMap((uses) => Object.values(uses).flat());
  const [low, high] = [Math.floor(10 * Math.min(...all)), Math.floor(10 * Math.max(...all)) + 1];
  const ticks = Array.from({ length: high - low + 1 }, (_, n) => (low + n) / 10);
  const [TOP, LINE] = [24, 34];
  let charts;

  function layOut(whole) {
    const width = whole < 600 ? whole : Math.floor(whole / 2); // one above the other on a phone
    const x = (share) => 18 + ((10 * share - low) / (high - low)) * (width - 76);
    charts = Object.entries(data.groups).map(([name, uses]) => {
      const bottom = TOP + LINE * Object.keys(uses).length;
      const svg = canvas(parts.stage, width, bottom + 46);
      svg.setAttribute("role", "img");
      add(svg, "text", { class: "title", x: 2, y: 14 }, name);
      axis(svg, x, bottom + 4, ticks, percent, "Accuracy on the other rows");
      const lines = Object.entries(uses).map(([use, shares], n) => {
        const y = TOP + LINE * n + 24;
        const text = add(svg, "text", { x: x(ticks[0]), y: y - 10 }, use);
        add(svg, "line", { class: "rule faint", x1: x(ticks[0]), x2: x(ticks.at(-1)), y1: y, y2: y });
        const dot = add(svg, "circle", { class: "moves", cy: y, r: 5.5, fill: data.colours[use] });
        const figure = add(svg, "text", { class: "share", x: x(ticks.at(-1)) + 10, y: y + 4 });
        return { use, shares, text, dot, figure };
      });
      return { name, svg, x, lines };
    });
    show();
  }

  function show() {
    const place = Number(slider.value);
    count.textContent = data.counts[place];
    slider.setAttribute("aria-valuetext", `${data.counts[place]} labels`);
    const sentences = charts.map(({ name, svg, x, lines }) => {
      const best = Math.max(...lines.map((line) => line.shares[place]));
      const leaders = [];
      for (const { use, shares, text, dot, figure } of lines) {
        const leads = best - shares[place] < 0.005;
        move(dot, x(shares[place]));
        figure.textContent = `${(100 * shares[place]).toFixed(1)}%`;
        for (const node of [text, figure]) node.style.fontWeight = leads ? "bold" : "";
        if (leads) leaders.push(use);
      }
      const sentence = `${name}: ${leaders.join("; ")}.`;
      svg.setAttribute("aria-label", `The best with ${data.counts[place]} labels. ${sentence}`);
      return sentence;
    });
    parts.summary.textContent =
      `The best with ${data.counts[place]} labels, to within half a point. ${sentences.join(" ")}`;
  }

  slider.oninput = show;
  atEachWidth(parts.stage, layOut);
}
