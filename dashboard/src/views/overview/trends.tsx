import type { JSX } from "preact";
import { type Group, PHASES, type Phase, type Report } from "../../api/records";
import { Chart } from "../../chart/chart";
import { HistoryCharts, LatencyChart, timelineOf } from "../../chart/history";
import type { Mark } from "../../chart/marks";
import { overTime } from "../../chart/timeline";
import { t, term } from "../../words";
import { amount, duration, percent } from "../../words/format";

/** A phase that never takes this much of a step would only crowd the legend. */
const LEAST_SHARE = 0.01;

export function Trends({ report, marks }: { report: Report; marks: Mark[] }): JSX.Element {
  const values = overTime(report, timelineOf(report));
  const rate = (of: (group: Group) => number) =>
    values((group) => (of(group) / Math.max(group.requests, 1)) * (group.requests_per_second ?? 0), 0);
  const tokenRates = (kind: "prompt" | "output") => [
    {
      label: t("Received"),
      colour: "series-0",
      values: values((group) => group[`${kind}_tokens_per_second`], 0),
    },
    {
      label: t("Processed by engines"),
      colour: "series-1",
      dashed: true,
      values: values((group) => group[`engine_${kind}_tokens_per_second`], 0),
    },
  ];
  const isVisible = (phase: Phase) =>
    report.groups.some(
      ({ phases_ms, total_ms }) => (phases_ms[phase]?.mean ?? 0) > LEAST_SHARE * (total_ms?.mean ?? 0),
    );
  const hasEstimatedTokens = report.requests_with_estimated_tokens > 0;
  return (
    <HistoryCharts report={report} marks={marks}>
      <LatencyChart report={report} of="ttft_ms" />
      <LatencyChart report={report} of="tpot_ms" />
      <LatencyChart report={report} of="total_ms" />
      <Chart
        title={t("Mean time by phase")}
        stacked
        estimate={report.requests_with_estimated_split > 0}
        order="longest_wait"
        format={duration}
        series={PHASES.filter(isVisible).map((phase) => ({
          label: term("phase", phase),
          colour: phase,
          values: values((group) => group.phases_ms[phase]?.mean),
        }))}
      />
      <Chart
        title={t("Output tokens/s")}
        estimate={hasEstimatedTokens}
        format={amount}
        series={tokenRates("output")}
      />
      <Chart
        title={t("Prompt tokens/s")}
        estimate={hasEstimatedTokens}
        format={amount}
        series={tokenRates("prompt")}
      />
      <Chart
        title={t("Requests a second")}
        format={amount}
        series={[
          { label: t("Offered"), colour: "series-0", values: rate((group) => group.requests) },
          {
            label: t("Reached an engine"),
            colour: "series-1",
            dashed: true,
            values: rate((group) => group.engine_requests),
          },
          { label: t("Retries"), colour: "series-2", values: rate((group) => group.retries) },
        ]}
      />
      <Chart
        title={t("Failures")}
        format={percent}
        top={0.05}
        series={[
          {
            label: t("Soft failures"),
            colour: "series-1",
            values: values((group) => group.rates?.soft_failure),
          },
          {
            label: t("HTTP errors"),
            colour: "series-2",
            dashed: true,
            values: values((group) => group.rates?.http_error),
          },
        ]}
      />
    </HistoryCharts>
  );
}
