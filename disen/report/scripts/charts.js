// The charts of the evaluation. They contain numbers only.

const CHART_CONFIG = { responsive: true, displayModeBar: false };
const CHART_MARGIN = { l: 55, r: 20, t: 10, b: 45 };
const REFERENCE_LINE = { color: INFREQUENT_COLOR, dash: "dash", width: 1 };

const createChartAxis = (text, options) => ({ title: { text }, fixedrange: true, ...options });

function renderHistory({ loss, val_accuracy: accuracy }) {
  const createLineTrace = (values, name, yaxis, color) => (
    { x0: 1, y: values, name, yaxis, mode: "lines", line: { color } }
  );
  const traces = [createLineTrace(loss, "training loss", "y", PALETTE[0])];
  if (accuracy) traces.push(createLineTrace(accuracy, "validation accuracy", "y2", PALETTE[1]));
  const layout = {
    font: FONT,
    margin: { l: 45, r: 50, t: 10, b: 40 },
    xaxis: { title: { text: "epoch" }, fixedrange: true },
    yaxis: { rangemode: "tozero", fixedrange: true, color: PALETTE[0] },
    yaxis2: {
      overlaying: "y", side: "right", tickformat: ".1~%", tickmode: "auto", showgrid: false,
      fixedrange: true, color: "#c25e00",
    },
    showlegend: true,
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    hovermode: "x unified",
  };
  Plotly.newPlot("history", traces, layout, CHART_CONFIG);
}

function renderPrecisionRecall({ recall, precision, thresholds, prevalence }) {
  const curve = {
    x: recall, y: precision, customdata: thresholds, mode: "lines", line: { shape: "vh" },
    hovertemplate: "--threshold %{customdata}<br>recall %{x}<br>precision %{y}<extra></extra>",
  };
  const chance = {
    x: [0, 1], y: [prevalence, prevalence], mode: "lines", line: REFERENCE_LINE, hoverinfo: "skip",
  };
  const options = { range: [0, 1.02], tickformat: ".0%" };
  const layout = {
    font: FONT, margin: CHART_MARGIN, showlegend: false,
    xaxis: createChartAxis("recall", options),
    yaxis: createChartAxis("precision", options),
  };
  Plotly.newPlot("precision-recall", [curve, chance], layout, CHART_CONFIG);
}

function renderPredictionErrors({ actual, predicted }) {
  const range = [Math.min(...actual), Math.max(...actual)];
  const points = {
    x: actual, y: predicted, mode: "markers", marker: { size: 5, opacity: 0.5 }, hoverinfo: "x+y",
  };
  const diagonal = { x: range, y: range, mode: "lines", line: REFERENCE_LINE, hoverinfo: "skip" };
  const layout = {
    font: FONT, margin: CHART_MARGIN, showlegend: false,
    xaxis: createChartAxis("given value"),
    yaxis: createChartAxis("predicted value"),
  };
  Plotly.newPlot("prediction-errors", [points, diagonal], layout, CHART_CONFIG);
}
