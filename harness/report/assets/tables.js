"use strict";

// A click on a heading sorts its table, best first. Cells with no value stay last in both directions.
document.addEventListener("click", (event) => {
  const heading = event.target.closest("thead th");
  if (!heading) return;
  const body = heading.closest("table").tBodies[0];
  const numeric = heading.classList.contains("number");
  const current = heading.getAttribute("aria-sort");
  const descending = current ? current === "ascending" : numeric && !heading.classList.contains("lower-first");
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const sign = descending ? -1 : 1;
  const compare = (...rows) => {
    const cells = rows.map((row) => row.cells[heading.cellIndex]);
    if (!numeric) return sign * cells[0].textContent.localeCompare(cells[1].textContent, "en", { numeric: true });
    const [a, b] = cells.map((cell) => Number(cell.dataset.value));
    return isNaN(a) - isNaN(b) || sign * (a - b) || 0;
  };
  body.append(...[...body.rows].sort(compare));
});

// The first column stays in place while a table scrolls, so a focused cell must stop short of it.
document.addEventListener("focusin", ({ target }) => {
  const scroller = target.closest(".scroll");
  if (!scroller || target.closest("tr > :first-child")) return;
  scroller.style.scrollPaddingLeft = `${scroller.querySelector("th").offsetWidth}px`;
  if (target.matches(":focus-visible")) target.closest("td, th")?.scrollIntoView({ block: "nearest", inline: "nearest" });
});

// Browsers offer the clipboard to files and to https pages. Elsewhere the text is saved as a file.
document.addEventListener("click", async ({ target }) => {
  const { copy, file } = target.dataset;
  if (copy === undefined) return;
  const status = target.parentElement.querySelector("output");
  try {
    await navigator.clipboard.writeText(copy);
    status.value = `Copied as ${target.textContent}.`;
  } catch {
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob([copy])), download: file }).click();
    status.value = `Saved as ${file}.`;
  }
});

// On paper nothing can scroll, so a wide table shrinks to the width of the page.
const PAPER = 700; // pixels between the margins of A4 and of US Letter
window.addEventListener("beforeprint", () => {
  for (const table of document.querySelectorAll("table")) {
    table.style.setProperty("--fit", Math.min(1, PAPER / table.scrollWidth));
  }
});
