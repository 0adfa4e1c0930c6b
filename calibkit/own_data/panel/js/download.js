// The kernel sends the file when Download is pressed, so that it holds the latest labels.
function render({ model }) {
  function save({ name }, [content]) {
    const href = URL.createObjectURL(new Blob([content]));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  model.on("msg:custom", save);
  return () => model.off("msg:custom", save);
}

export default { render };
