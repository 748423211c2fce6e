// Natural sort order, ignoring thousands separators: svd-k5 precedes svd-k100, and 943 precedes 1,682.
// The tokens at odd indices are numbers.
const tokenizeText = (text) => text.replace(/(\d),(?=\d{3})/g, "$1").split(/(\d+(?:\.\d+)?)/);
function compareTexts(first, second) {
  const [a, b] = [first, second].map(tokenizeText);
  for (let index = 0; index < Math.min(a.length, b.length); index++) {
    const order = index % 2 ? a[index] - b[index] : a[index].localeCompare(b[index]);
    if (order) return order;
  }
  return a.length - b.length;
}

for (const header of document.querySelectorAll('.scroll th[scope="col"]')) {
  header.addEventListener("click", () => {
    const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const compareRows = (first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
      if (!header.classList.contains("numeric")) return direction * compareTexts(a.textContent, b.textContent);
      const [x, y] = [a, b].map((cell) => Number(cell.dataset.sortValue));
      // Undefined values go last in both directions.
      return isNaN(x) || isNaN(y) ? isNaN(x) - isNaN(y) : direction * (x - y);
    };
    const body = header.closest("table").tBodies[0];
    body.append(...[...body.rows].sort(compareRows));
  });
}

// A phone hides scrollbars, so a table that overflows gets a visible hint above it.
for (const container of document.querySelectorAll(".scroll, .pair > div")) {
  const hint = Object.assign(document.createElement("p"), { className: "scroll-hint", hidden: true });
  hint.textContent = "Scroll sideways for more columns →";
  container.before(hint);
  // Deferred to the next frame, since the hint changes the layout that is being observed.
  const updateHint = () => requestAnimationFrame(() => (hint.hidden = container.scrollWidth <= container.clientWidth));
  const observer = new ResizeObserver(updateHint);
  for (const element of [container, container.firstElementChild]) observer.observe(element);
}

// Expand the collapsed blocks while printing.
addEventListener("beforeprint", () => {
  const collapsedBlocks = document.querySelectorAll("details:not([open])");
  for (const details of collapsedBlocks) details.open = true;
  addEventListener("afterprint", () => collapsedBlocks.forEach((details) => (details.open = false)), { once: true });
});
