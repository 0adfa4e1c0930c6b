// A button that copies the model's `text`. It asks the kernel for it at each click, because the
// click may have just ended an edit that the kernel has yet to read.
function render({ el, model }) {
  const button = document.createElement("button");
  button.className = "jupyter-widgets jupyter-button widget-button";
  let answer = () => {};
  const receive = (text) => answer(text);
  const reset = () => (button.textContent = "Copy as Python");
  button.onclick = async () => {
    const text = new Promise((resolve) => (answer = resolve));
    const blob = text.then((found) =>
      found ? new Blob([found], { type: "text/plain" }) : Promise.reject(),
    );
    model.send("text");
    try {
      // Some browsers allow a copy only during the click, so it starts before the text is here.
      await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
      button.textContent = "Copied";
    } catch {
      // The browser may allow no copying on this page.
      button.textContent = (await text) ? "Select it below" : "Mend the prompt first";
    }
  };
  model.on("msg:custom", receive);
  model.on("change:text", reset);
  reset();
  el.append(button);
  return () => {
    model.off("msg:custom", receive);
    model.off("change:text", reset);
  };
}

export default { render };
