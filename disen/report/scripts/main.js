// Connects the controls and renders the page.

const SEARCH_DEBOUNCE_MS = 200;

// Fills a menu with [name, value] pairs and applies the first. A menu without a choice is hidden.
function connectMenu(id, options, apply) {
  const menu = getElement(id);
  menu.append(...options.map(([name]) => new Option(name)));
  menu.parentElement.hidden = options.length < 2;
  menu.onchange = () => {
    apply(options[menu.selectedIndex][1]);
    renderTable();
    renderNodePanel();
    renderPlot();
  };
  apply(options[0]?.[1]);
}

const toMenuOption = (item) => [item.name, item];
const edgeOptions = edges
  ? [
      ...edges.colorMappings.map((mapping) => [`by ${mapping.name}`, mapping]),
      ["gray", null],
      ["hidden", undefined],
    ]
  : [];
connectMenu("color", colorMappings.map(toMenuOption), applyColorMapping);
connectMenu("edges", edgeOptions, applyEdgeMapping);
connectMenu("layout", layouts.map(toMenuOption), applyLayout);

let searchTimeout;
getElement("search").oninput = () => {
  clearTimeout(searchTimeout);
  searchTimeout = setTimeout(searchIds, SEARCH_DEBOUNCE_MS);
};
getElement("labels").onchange = renderPlot;
getElement("lasso").onclick = ({ target }) => {
  target.ariaPressed = String(target.ariaPressed !== "true");
  renderPlot();
};
getElement("clear-selection").onclick = () => setLassoSelection(null);
getElement("export-csv").onclick = exportTable;
getElement("export-svg").onclick = () => exportImage("svg");
getElement("export-png").onclick = () => exportImage("png");
document.addEventListener("click", ({ target }) => {
  if (!target.matches("button.node")) return;
  if (!target.closest("#node-panel")) getElement("plot-section").scrollIntoView();
  selectNode(Number(target.dataset.index), { shouldCenter: true });
});

const { history: learningCurve, precisionRecall, predictionErrors } = pageData.charts;
if (learningCurve) renderHistory(learningCurve);
if (precisionRecall) renderPrecisionRecall(precisionRecall);
if (predictionErrors) renderPredictionErrors(predictionErrors);
renderTable();
renderPlot().then(() => {
  connectPlotEvents(selectNode, setLassoSelection);
  document.body.dataset.ready = "true";
});
