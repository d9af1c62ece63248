{
  const tip = document.getElementById("tip");

  function showTip(event) {
    const source = event.target.closest("[data-tip]");
    document.querySelector(".roof.picked")?.classList.remove("picked");
    tip.hidden = !source?.dataset.tip;
    if (tip.hidden) return;
    document.getElementById(source.dataset.roof)?.classList.add("picked");
    tip.textContent = source.dataset.tip;
    const left = Math.min(event.clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 6);
    const fitsBelow = event.clientY + 16 + tip.offsetHeight < innerHeight;
    tip.style.translate = `${left}px ${event.clientY + (fitsBelow ? 16 : -10 - tip.offsetHeight)}px`;
  }

  function sortBy(heading) {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const natural = new Intl.Collator("en", { numeric: true });
    const keyed = [...body.rows].map((row) => {
      const { dataset, textContent: text } = row.cells[heading.cellIndex];
      return { row, text, value: Number(dataset.value ?? (text === "not finite" ? Infinity : -Infinity)) };
    });
    keyed.sort((one, other) => sign * (one.value - other.value || natural.compare(one.text, other.text)));
    body.replaceChildren();
    for (const { row } of keyed) body.append(row);
  }

  for (const type of ["pointermove", "pointerdown"]) document.body.addEventListener(type, showTip);
  addEventListener("scroll", () => (tip.hidden = true));
  document.getElementById("zoom")?.addEventListener("input", ({ target }) => {
    const views = [...document.querySelectorAll(".timeline .scroll")];
    const middles = views.map((view) => (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth);
    document.getElementById("timeline").style.setProperty("--zoom", 2 ** target.value);
    views.forEach((view, at) => (view.scrollLeft = middles[at] * view.scrollWidth - view.clientWidth / 2));
  });
  for (const heading of document.querySelectorAll("th")) {
    heading.className = heading.closest("table").tBodies[0].rows[0].cells[heading.cellIndex].className;
    heading.addEventListener("click", () => sortBy(heading));
  }
}
