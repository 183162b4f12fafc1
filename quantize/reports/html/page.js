const slider = document.querySelector(".slider");
slider?.addEventListener("input", (event) => {
  slider.style.setProperty("--split", `${event.target.value}%`);
});

const main = document.querySelector("main");
const controls = document.querySelector(".controls");
main.addEventListener("change", ({ target }) => {
  if (target.name === "zoom") setZoom(target.value);
  else if (target.type === "radio") main.dataset[target.name] = target.value;
  if (target.type === "checkbox") main.toggleAttribute(`data-${target.name}`, target.checked);
});

// The point of each pane's image that is at its center, as fractions of the image's size.
const paneCenters = new Map(
  [...document.querySelectorAll(".pane")].map((pane) => [pane, { x: 0.5, y: 0.5 }]),
);

// An axis that cannot scroll keeps its value, so the position survives a switch to Fit and back.
function savePaneCenters() {
  for (const [pane, center] of paneCenters) {
    const { scrollLeft, scrollTop, scrollWidth, scrollHeight, clientWidth, clientHeight } = pane;
    if (scrollWidth > clientWidth) center.x = (scrollLeft + clientWidth / 2) / scrollWidth;
    if (scrollHeight > clientHeight) center.y = (scrollTop + clientHeight / 2) / scrollHeight;
  }
}

function restorePaneCenters() {
  for (const [pane, { x, y }] of paneCenters) {
    const { scrollWidth, scrollHeight, clientWidth, clientHeight } = pane;
    pane.scrollTo(x * scrollWidth - clientWidth / 2, y * scrollHeight - clientHeight / 2);
  }
}
addEventListener("load", restorePaneCenters);

// Return a function that scrolls the content now at the viewport's middle back to that position.
function saveScrollAnchor() {
  const middle = innerHeight / 2;
  const anchor = [...main.querySelectorAll(".pair, tr")].find(
    (element) => element.getBoundingClientRect().bottom > middle,
  );
  // Until the controls stick, nothing above the viewport changes size.
  if (!anchor || controls.getBoundingClientRect().top > 0) return () => {};
  const before = anchor.getBoundingClientRect();
  const fraction = Math.max((middle - before.top) / before.height, 0);
  return () => {
    // Zooming hides a preview, and its crop takes its position.
    if (!anchor.offsetParent) return document.querySelector(".crop").scrollIntoView({ block: "center" });
    const after = anchor.getBoundingClientRect();
    scrollBy(0, after.top - before.top + fraction * (after.height - before.height));
  };
}

function setZoom(zoom) {
  const restoreScrollAnchor = saveScrollAnchor();
  savePaneCenters();
  main.dataset.zoom = zoom;
  restorePaneCenters();
  restoreScrollAnchor();
}

// A browser counts an element under the sticky controls as visible. CSS scroll-padding would
// correct that, but also scrolls the page whenever one of the controls gets the focus.
const FOCUS_MARGIN = 8; // pixels, for the outline
main.addEventListener("focusin", ({ target }) => {
  if (!controls || controls.contains(target) || !target.matches(":focus-visible")) return;
  const overlap = controls.offsetHeight + FOCUS_MARGIN - target.getBoundingClientRect().top;
  if (overlap > 0) scrollBy(0, -overlap);
});

// The two panes of a pair scroll together.
for (const pair of document.querySelectorAll(".pair")) {
  const panes = [...pair.querySelectorAll(".pane")];
  let syncedPane;
  for (const pane of panes) {
    pane.addEventListener("scroll", () => {
      // Handling the event from our own scrollTo call would interrupt a smooth scroll.
      if (pane === syncedPane) return (syncedPane = null);
      const otherPane = panes.find((candidate) => candidate !== pane);
      if (otherPane.scrollLeft === pane.scrollLeft && otherPane.scrollTop === pane.scrollTop) return;
      syncedPane = otherPane;
      otherPane.scrollTo(pane.scrollLeft, pane.scrollTop);
    });
  }
}

// A printout cannot be expanded or scrolled, so expand the palette and reset the zoom.
addEventListener("beforeprint", () => {
  const collapsedPalette = document.querySelector(".full-palette details:not([open])");
  const { zoom } = main.dataset;
  collapsedPalette?.toggleAttribute("open", true);
  savePaneCenters();
  main.dataset.zoom = "fit";
  const restoreView = () => {
    collapsedPalette?.toggleAttribute("open", false);
    main.dataset.zoom = zoom;
    restorePaneCenters();
  };
  addEventListener("afterprint", restoreView, { once: true });
});

const statusMessage = document.querySelector("#status");
let statusTimeout;
document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    statusMessage.textContent = `Copied ${button.dataset.copy}`;
  } catch {
    getSelection().selectAllChildren(button.querySelector("code"));
    statusMessage.textContent = `Selected ${button.dataset.copy}: copy it with the keyboard`;
  }
  clearTimeout(statusTimeout);
  statusTimeout = setTimeout(() => (statusMessage.textContent = ""), 2500);
});
