"""What a reader would see to be wrong with a page's layout, as found by the browser."""

FAULTS = """(() => {
  const faults = [], page = document.documentElement;
  const all = (what, within = document) => [...within.querySelectorAll(what)];
  const shown = (node) => node.checkVisibility() && node.getBoundingClientRect().width > 0;
  const beyond = (inner, outer, sides) => {
    const [a, b] = [inner, outer].map((node) => node.getBoundingClientRect());
    return sides.some(([low, high]) => a[low] < b[low] - 1 || a[high] > b[high] + 1);
  };
  const across = ["left", "right"], down = ["top", "bottom"];
  if (page.scrollWidth > page.clientWidth) faults.push("the page scrolls sideways");
  for (const node of all("body :not(.plot, .plot *, svg, svg *, .span, .span *)").filter(shown)) {
    const spills = node.clientWidth && node.scrollWidth > node.clientWidth + 1;
    if (spills || beyond(node, page, [across])) faults.push(`cut off: ${node.innerText.slice(0, 60)}`);
  }
  for (const cell of all("td, th").filter(shown)) {
    const { lineHeight } = getComputedStyle(cell), text = document.createRange();
    text.selectNodeContents(cell);
    const lines = Math.round(text.getBoundingClientRect().height / parseFloat(lineHeight));
    if (lines > 2 && cell.innerText.length / lines < 4) faults.push(`squeezed: ${cell.innerText}`);
  }
  for (const box of all(".plot")) {
    for (const text of all("text:not(.hoverlayer *)", box).filter(shown)) {
      if (beyond(text, box, [across, down])) faults.push(`cut off in a plot: ${text.textContent}`);
    }
  }
  return faults;
})()"""
RESIZED = """[...document.querySelectorAll(".plot")].every(
  (box) => Math.abs(box.querySelector(".main-svg").getBoundingClientRect().width - box.clientWidth) < 2)"""


def layout_faults(browser, width):
    """Those of the open page in a window of this width, with everything unfolded."""
    browser.resize(width, 720)
    browser.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    browser.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    browser.until(RESIZED)
    return browser.evaluate(FAULTS)
