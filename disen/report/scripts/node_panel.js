// Search, and the panel with one node's probabilities, reasons and neighbors.

const MAX_HIGHLIGHTED_POINTS = 200;
const MAX_LISTED_NEIGHBORS = 100;
const MAX_COMMON_NEIGHBORS = 3;

const topClasses = pageData.topClasses && {
  ...pageData.topClasses,
  indices: decodeBase64(pageData.topClasses.indices, Int32Array),
  probabilities: decodeBase64(pageData.topClasses.probabilities, Float32Array),
};

function createNodeButton(index) {
  const button = createElement("button", "node", ids[index]);
  button.dataset.index = index;
  return button;
}

// Returns a heading and a list. Each row is [element or text, signed bar length, text].
function createBarList(className, title, rows) {
  if (!rows.length) return [];
  const list = createElement("ul", `bars ${className}`);
  for (const [name, fraction, text] of rows) {
    const [item, label] = [createElement("li", ""), createElement("span", "name")];
    const bar = createElement("span", fraction < 0 ? "bar negative" : "bar", text);
    bar.style.setProperty("--fraction", Math.abs(fraction));
    label.append(name);
    item.append(label, bar);
    list.append(item);
  }
  return [createElement("h4", "", title), list];
}

function createProbabilityList(index) {
  if (!topClasses) return [];
  const rows = Array.from({ length: topClasses.count }, (_, rank) => {
    const offset = index * topClasses.count + rank;
    const probability = topClasses.probabilities[offset];
    return [topClasses.names[topClasses.indices[offset]], probability, `${(100 * probability).toFixed(1)}%`];
  });
  return createBarList("probabilities", "Probabilities", rows);
}

function createReasonLists(index) {
  if (!pageData.reasons) return [];
  const reasons = pageData.reasons.nodes[index];
  if (!reasons) return [createElement("p", "hint", "This page has no reasons for this node. disen explain prints them.")];
  const { features, neighbors, relations } = reasons;
  const maxEffect = Math.max(...[...features, ...neighbors, ...relations].map(([, effect]) => Math.abs(effect)));
  const createList = (className, title, pairs, createName = String) => {
    const formatEffect = (effect) => (effect < 0 ? "" : "+") + Number(effect.toPrecision(2));
    const rows = pairs.map(([name, effect]) => [createName(name), effect / maxEffect, formatEffect(effect)]);
    return createBarList(className, title, rows);
  };
  const lists = [
    ...createList("feature-reasons", "Reasons: features", features),
    ...createList("neighbor-reasons", "Reasons: neighbors", neighbors, createNodeButton),
    ...createList("relation-reasons", "Reasons: relations", relations),
  ];
  return lists.length ? [...lists, createElement("p", "hint", pageData.reasons.hint)] : [];
}

// Returns a map from each neighbor to the descriptions of its edges.
function findNeighbors(index) {
  const [neighbors, mapping] = [new Map(), state.edgeMapping ?? edges?.colorMappings[0]];
  for (const edgeIndex of findIncidentEdges(index)) {
    const isOutgoing = edges.sources[edgeIndex] === index;
    const neighbor = (isOutgoing ? edges.targets : edges.sources)[edgeIndex];
    const words = mapping ? [formatValue(mapping, edgeIndex)] : [];
    if (edges.isDirected) words.unshift(isOutgoing ? "→" : "←");
    neighbors.set(neighbor, [...(neighbors.get(neighbor) ?? []), words.join(" ")]);
  }
  return neighbors;
}

function createNeighborList(index, neighbors) {
  if (!edges) return [];
  const list = createElement("ul", "neighbors");
  const listed = [...neighbors].sort((a, b) => b[1].length - a[1].length || a[0] - b[0]).slice(0, MAX_LISTED_NEIGHBORS);
  for (const [neighbor, descriptions] of listed) {
    const details = [predictionMappings.length && formatValue(predictionMappings[0], neighbor), [...new Set(descriptions)].sort().join(", ")];
    const item = createElement("li", "");
    item.append(createNodeButton(neighbor), " ", createElement("span", "hint", details.filter(Boolean).join(" · ")));
    list.append(item);
  }
  const listedCount = listed.reduce((sum, [, descriptions]) => sum + descriptions.length, 0);
  const degree = edges.degrees[index];
  const count = listedCount < degree ? `${listedCount} of ${formatCount(degree)}` : degree;
  return [createElement("h4", "", `Neighbors (${count} ${degree === 1 ? "edge" : "edges"})`), list];
}

function createPredictedEdgeList(index, neighbors) {
  const predicted = getPredictedEdges(index);
  const maxScore = Math.max(...predicted.map(({ score }) => Math.abs(score)));
  const rows = predicted.map(({ target, score }) => {
    const common = [...findNeighbors(target).keys()].filter((neighbor) => neighbors.has(neighbor));
    common.sort((a, b) => edges.degrees[a] - edges.degrees[b] || a - b);
    const [label, evidence] = [createElement("span", ""), createElement("span", "hint", common.length ? " via" : "")];
    for (const neighbor of common.slice(0, MAX_COMMON_NEIGHBORS)) evidence.append(" ", createNodeButton(neighbor));
    if (common.length > MAX_COMMON_NEIGHBORS) evidence.append(` and ${common.length - MAX_COMMON_NEIGHBORS} more`);
    label.append(createNodeButton(target), evidence);
    return [label, score / maxScore, score.toFixed(2)];
  });
  return createBarList("predicted-edges", "Predicted edges (dashed)", rows);
}

function renderNodePanel() {
  const [panel, index] = [getElement("node-panel"), state.selectedNode];
  panel.hidden = index === null;
  if (panel.hidden) return;
  const [[id, ...lines], neighbors] = [describePoint(index), findNeighbors(index)];
  const closeButton = createElement("button", "close", "×");
  closeButton.ariaLabel = "Deselect the node";
  closeButton.onclick = () => selectNode(null);
  panel.replaceChildren(
    closeButton,
    createElement("h3", "", id),
    ...lines.map((line) => createElement("div", "", line)),
    ...createProbabilityList(index),
    ...createReasonLists(index),
    ...createPredictedEdgeList(index, neighbors),
    ...createNeighborList(index, neighbors),
  );
  panel.parentElement.scrollTop = 0;
}

// `index` is null to deselect.
function selectNode(index, { shouldCenter = false } = {}) {
  state.selectedNode = index;
  state.highlightedIndices = index === null ? [] : [index];
  if (shouldCenter) {
    centerOnNode(index, [...findNeighbors(index).keys(), ...getPredictedEdges(index).map(({ target }) => target)]);
  }
  renderNodePanel();
  return renderPlot();
}

function searchIds() {
  const query = getElement("search").value.trim();
  const [exactIndex, substring] = [ids.indexOf(query), query.toLowerCase()];
  let indices = exactIndex >= 0 ? [exactIndex] : [];
  if (query && exactIndex < 0) {
    indices = [...ids.keys()].filter((index) => ids[index].toLowerCase().includes(substring));
  }
  let status = query && `${formatCount(indices.length)} ${indices.length === 1 ? "match" : "matches"}`;
  if (indices.length > MAX_HIGHLIGHTED_POINTS) status += `, the first ${MAX_HIGHLIGHTED_POINTS} highlighted`;
  getElement("search-status").textContent = status;
  if (indices.length === 1) return selectNode(indices[0], { shouldCenter: true });
  Object.assign(state, { selectedNode: null, axisRanges: null, uiRevision: state.uiRevision + 1 });
  state.highlightedIndices = indices.slice(0, MAX_HIGHLIGHTED_POINTS);
  renderNodePanel();
  return renderPlot();
}
