// The coloring of the points and of the edges, and their legends.

const EDGE_COLOR = "#6b7684";

function createLegendEntry(group) {
  const button = createElement("button", "");
  const swatch = createElement("span", "swatch");
  swatch.style.background = group.color;
  const count = createElement("span", "count", formatCount(group.indices.length));
  button.append(swatch, createElement("span", "name", group.name), count);
  button.ariaPressed = "true";
  button.title = "Hide or show";
  button.onclick = () => {
    group.isHidden = !group.isHidden;
    button.ariaPressed = String(!group.isHidden);
    renderPlot();
  };
  return button;
}

function applyColorMapping(mapping) {
  state.mapping = mapping;
  state.groups = [{ color: PALETTE[0], indices: [...ids.keys()] }];
  if (mapping) state.groups = (mapping.categories ? groupByCategory : groupByColorBin)(mapping);
  const entries = state.groups.filter((group) => group.name).map(createLegendEntry);
  if (mapping?.colorbarLabels) {
    const colorbar = createElement("div", "colorbar");
    colorbar.style.background = `linear-gradient(90deg,${COLORMAP.map((rgb) => `rgb(${rgb})`)})`;
    const labels = createElement("div", "colorbar-labels");
    labels.append(...mapping.colorbarLabels.map((text) => createElement("span", "", text)));
    entries.unshift(colorbar, labels);
  }
  getElement("legend").replaceChildren(...entries);
}

// `mapping` is null for edges of one color, and undefined for no edges.
function applyEdgeMapping(mapping) {
  state.edgeMapping = mapping;
  state.edgeGroups = [];
  if (mapping) state.edgeGroups = groupByCategory(mapping, EDGE_PALETTE);
  if (mapping === null) state.edgeGroups = [{ color: EDGE_COLOR, indices: [...edges.sources.keys()] }];
  state.groupByEdge = new Array(mapping === undefined ? 0 : edges.sources.length);
  for (const group of state.edgeGroups) for (const edgeIndex of group.indices) state.groupByEdge[edgeIndex] = group;
  getElement("edge-legend").replaceChildren(...(mapping ? state.edgeGroups.map(createLegendEntry) : []));
  // The counts in a sample are not those of the graph.
  for (const count of getElement("edge-legend").querySelectorAll(".count")) {
    count.hidden = edges.sources.length < edges.totalCount;
  }
}
