import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { Plan } from "../../api/insight";
import { useApi } from "../../api/poll";
import { Await, Empty, Panel } from "../../parts/basics";
import { Choice } from "../../parts/choice";
import { Table } from "../../parts/table";
import { during, param } from "../../state/place";
import { sentences, t } from "../../words";
import { count, duration, percent } from "../../words/format";

const LOADS = ["1", "1.5", "2", "3", "5"];
/** A replay takes seconds of the gateway's CPU, so it runs only when asked. */
const HOUR_MS = 3_600_000;

export function Planner(): JSX.Element {
  const [load, setLoad] = useState("");
  const model = param("model");
  const query = new URLSearchParams({ ...during(), load, ...(model ? { model } : {}) });
  const loaded = useApi<Plan>(load ? `replicas?${query}` : null, HOUR_MS);
  return (
    <Panel title={t("How many replicas?")} note={t("Simulated, by replaying this range")}>
      <p class="fields">
        <span class="note">{t("For this much of the traffic:")}</span>
        <Choice options={LOADS.map((times) => [times, `${times}×`])} chosen={load} choose={setLoad} />
      </p>
      {load && <Await loaded={loaded}>{(plan) => <Answer plan={plan} />}</Await>}
    </Panel>
  );
}

function Answer({ plan: { fit, sizing, prediction } }: { plan: Plan }): JSX.Element {
  if (!sizing)
    return (
      <Empty>
        {t("A replay does not repeat this range well enough. Choose a longer or steadier one.")}{" "}
        <span lang="en">({fit.faults.join("; ")})</span>
      </Empty>
    );
  const share = percent(sizing.target_share);
  return (
    <>
      <p role="status">
        {sentences([
          sizing.replicas === null
            ? t("More replicas do not keep {share} of each class within its objective.", { share })
            : t("Replicas needed to keep {share} of each class within its objective: {count}.", {
                count: count(sizing.replicas),
                share,
              }),
          t("This range had {count}.", { count: count(fit.replicas) }),
          Boolean(prediction?.extrapolations.length) &&
            t("An engine would hold more than any did in this range, so this may be too hopeful."),
        ])}
      </p>
      <Table
        rows={sizing.tried}
        id={({ replicas }) => String(replicas)}
        columns={[
          { label: t("Replicas"), kind: "number", cell: ({ replicas }) => count(replicas) },
          { label: t("Within objective"), kind: "number", cell: (it) => percent(it.within_objective_share) },
          { label: `${t("Total time")} p95`, kind: "number", cell: (it) => duration(it.p95_total_ms) },
        ]}
      />
    </>
  );
}
