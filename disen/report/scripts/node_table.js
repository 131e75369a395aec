// The sortable table of the selected nodes, and its export as CSV.

const MAX_TABLE_ROWS = 100;
// The same rule as in disen.io, which removes the apostrophe when it reads the file.
const FORMULA_PREFIX = /^'*\s*[-+=@]/;
const SIGNED_NUMBER = /^[-+]\d+\.?\d*$/;

const collator = new Intl.Collator("en", { numeric: true });
const tableOrder = { columnKey: null, sign: 1 };

// A column has a value per node: text, a number, or null if it is missing.
function getTableColumns() {
  const createColumn = (mapping) => ({
    key: mapping,
    name: mapping.name,
    getValue(index) {
      const value = getValues(mapping)[index];
      if (!mapping.categories) return Number.isNaN(value) ? null : value;
      return value < 0 ? null : formatValue(mapping, index);
    },
  });
  return [
    { key: ids, name: "id", getValue: (index) => ids[index] },
    ...getVisibleMappings().map(createColumn),
    ...(edges ? [{ key: edges, name: "degree", getValue: (index) => edges.degrees[index] }] : []),
  ];
}

// Returns the nodes of the lasso, or all nodes, in the table's order. Missing values are last.
function getTableIndices(columns) {
  const indices = [...(state.lassoIndices ?? ids.keys())];
  const column = columns.find(({ key }) => key === tableOrder.columnKey);
  if (!column) return indices;
  const values = ids.map((_, index) => column.getValue(index));
  return indices.sort((first, second) => {
    const [a, b] = [values[first], values[second]];
    if (a === b || a === null || b === null) return (a === null) - (b === null);
    return tableOrder.sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
  });
}

function createTableHeading({ key, name }) {
  const [heading, button] = [createElement("th", ""), createElement("button", "", name)];
  const isSorted = key === tableOrder.columnKey;
  if (isSorted) heading.ariaSort = tableOrder.sign > 0 ? "ascending" : "descending";
  button.onclick = () => {
    Object.assign(tableOrder, { columnKey: key, sign: isSorted ? -tableOrder.sign : 1 });
    renderTable();
  };
  heading.append(button);
  return heading;
}

function renderTable() {
  const [table, columns] = [getElement("node-table"), getTableColumns()];
  const indices = getTableIndices(columns);
  table.tHead.rows[0].replaceChildren(...columns.map(createTableHeading));
  table.tBodies[0].replaceChildren();
  for (const index of indices.slice(0, MAX_TABLE_ROWS)) {
    const row = table.tBodies[0].insertRow();
    row.insertCell().append(createNodeButton(index));
    for (const value of columns.slice(1).map((column) => column.getValue(index))) {
      row.insertCell().textContent = typeof value === "number" ? formatNumber(value) : value;
    }
  }
  const count = formatCount(indices.length);
  const suffix = indices.length > MAX_TABLE_ROWS ? `; the table shows the first ${MAX_TABLE_ROWS}` : "";
  getElement("table-status").textContent = (state.lassoIndices ? `${count} selected` : `All ${count}`) + suffix;
  getElement("clear-selection").hidden = !state.lassoIndices;
}

function formatCsvField(value) {
  if (value === null) return "";
  if (typeof value === "number") return String(Number.isInteger(value) ? value : Number(value.toPrecision(7)));
  const prefix = FORMULA_PREFIX.test(value) && !SIGNED_NUMBER.test(value) ? "'" : "";
  return `"${prefix}${value.replaceAll('"', '""')}"`;
}

function exportTable() {
  const columns = getTableColumns();
  const rows = getTableIndices(columns).map((index) => columns.map((column) => column.getValue(index)));
  const lines = [columns.map(({ name }) => name), ...rows].map((row) => `${row.map(formatCsvField).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "nodes-selected.csv" }).click();
}

// `indices` is null to clear the selection.
function setLassoSelection(indices) {
  state.lassoIndices = indices?.length ? [...new Set(indices)].sort((a, b) => a - b) : null;
  renderTable();
  return renderPlot();
}
