import { useEffect, useRef, type ReactNode } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { api, reply } from "../api/client";
import { queryClient, useLive } from "../api/queries";
import type { Pipeline, Sample } from "../api/types";
import { Card } from "../components/Page";
import { duration, roughly, rowRate } from "../lib/format";
import { lagOf } from "./health";

const SAMPLES_KEPT = 450;
const SHORTEST_SPAN_SECONDS = 120;
const HEIGHT = 170;

async function withNewSamples(name: string): Promise<Sample[]> {
  const known = queryClient.getQueryData<Sample[]>(["live", "samples", name]) ?? [];
  const params = { path: { name }, query: { after: known.at(-1)?.at } };
  return [...known, ...(await reply(api.GET("/v1/pipelines/{name}/samples", { params })))].slice(-SAMPLES_KEPT);
}

export function Charts({ pipeline }: { pipeline: Pipeline }): ReactNode {
  const { name, metrics } = pipeline;
  const samples = useLive(["samples", name], () => withNewSamples(name)).data;
  return (
    <div className="columns">
      <Card title="Throughput" actions={<span className="figure">{rowRate(metrics.rows_per_second)}</span>}>
        <Chart label="Rows per second" samples={samples} figure="rows_per_second" least={10} format={roughly} />
      </Card>
      <Card title="Lag" actions={<span className="figure">{duration(lagOf(pipeline))}</span>}>
        <Chart label="Lag" samples={samples} figure="lag_seconds" least={1} format={duration} />
      </Card>
    </div>
  );
}

interface ChartProps {
  label: string;
  samples: Sample[] | undefined;
  figure: "rows_per_second" | "lag_seconds";
  /** The axis reaches at least this far, so that noise does not look like trouble. */
  least: number;
  format: (value: number) => string;
}

function Chart({ label, samples, figure, least, format }: ChartProps): ReactNode {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  useEffect(() => {
    const element = box.current;
    if (element === null) return;
    const made = new uPlot(options(element, label, least, format), [[], []], element);
    const resizing = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    plot.current = made;
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, [label, least, format]);
  useEffect(() => {
    const all = samples ?? [];
    plot.current?.setData([all.map((it) => Date.parse(it.at) / 1000), all.map((it) => it[figure] ?? null)]);
  }, [samples, figure]);
  return <div ref={box} className={`chart ${figure}`} role="img" aria-label={`${label}, over the last minutes`} />;
}

function options(element: HTMLElement, label: string, least: number, format: (value: number) => string): uPlot.Options {
  // A canvas knows no CSS variables, so the style sheet puts the theme's colours in these properties.
  const colour = (property: "color" | "borderColor" | "outlineColor" | "caretColor") => () =>
    getComputedStyle(element)[property];
  const clock = (seconds: number) => new Date(seconds * 1000).toLocaleTimeString(undefined, { hour12: false });
  const axis = { stroke: colour("color"), font: "12px Inter, sans-serif", ticks: { show: false } };
  return {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [8, 24, 0, 0],
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - SHORTEST_SPAN_SECONDS), last] },
      y: { range: (_, __, most) => [0, Math.max(most * 1.15, least)] },
    },
    axes: [
      { ...axis, size: 28, gap: 8, space: 90, grid: { show: false }, values: (_, ticks) => ticks.map(clock) },
      {
        ...axis,
        size: 64,
        space: 36,
        grid: { stroke: colour("borderColor"), width: 1 },
        values: (_, ticks) => ticks.map(format),
      },
    ],
    series: [
      { label: "At", value: (_, at) => (at == null ? "" : clock(at)) },
      {
        label,
        value: (_, value) => (value == null ? "" : format(value)),
        stroke: colour("outlineColor"),
        fill: colour("caretColor"),
        width: 2,
        points: { show: false },
      },
    ],
  };
}
