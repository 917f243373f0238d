import type { JSX } from "preact";
import { isEngineWaitKnown, PHASES, type Phase, type Timed } from "../api/records";
import { t, term } from "../words";
import { duration, estimated, percent, sum, UNKNOWN } from "../words/format";

const IN_ENGINE = ["engine_wait", "prefill", "decode"];

export function Waterfall({ record, marked = [] }: { record: Timed; marked?: Phase[] }): JSX.Element {
  const times = PHASES.map((phase) => record[`${phase}_ms`]);
  const share = (ms: number) => ms / (record.total_ms || 1);
  const isEstimate =
    record.split_source === "estimated" && record.engine_wait_ms + record.prefill_ms + record.decode_ms > 0;
  return (
    <section aria-label={t("Where the time goes")}>
      <h3>{t("Where the time goes")}</h3>
      <ol class="waterfall">
        {PHASES.map((phase, index) => {
          const ms = record[`${phase}_ms`];
          const isKnown = phase !== "engine_wait" || isEngineWaitKnown(record);
          const bar = {
            marginLeft: `${100 * share(sum(times.slice(0, index)))}%`,
            width: `${100 * share(ms)}%`,
            background: `var(--${phase})`,
          };
          return (
            <li key={phase} class={marked.includes(phase) ? "heavy" : undefined}>
              <span>{term("phase", phase)}</span>
              <span class={isKnown ? "track" : "track unknown"}>
                {isKnown && ms > 0 && <i style={bar} />}
              </span>
              <span class="number">
                {isKnown ? estimated(duration(ms), isEstimate && IN_ENGINE.includes(phase)) : t("unknown")}
              </span>
              <span class="number note">{isKnown ? percent(share(ms)) : UNKNOWN}</span>
            </li>
          );
        })}
      </ol>
    </section>
  );
}
