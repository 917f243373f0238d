// One backend's gates: what each has learned, and how much of it is in use.

import type { JSX } from "preact";
import type { Gates } from "../../api/live";
import { Badge, Meter, Panel } from "../../parts/basics";
import { t, term } from "../../words";
import { amount, duration, estimated, UNKNOWN } from "../../words/format";

const NEARLY_SHUT = 0.85;

function Gate({
  name,
  figure,
  use,
  note,
}: {
  name: string;
  figure: string;
  use: number;
  note?: string;
}): JSX.Element {
  return (
    <div class="gauge">
      <span>{term("gate", name)}</span>
      <b>{figure}</b>
      <Meter share={use} colour={use >= NEARLY_SHUT ? "queue" : "accent"} />
      {note && <span class="note">{note}</span>}
    </div>
  );
}

function Ceiling({
  name,
  used,
  limit,
  note,
}: {
  name: string;
  used: number;
  limit: number | null;
  note?: string;
}): JSX.Element {
  const figure = estimated(amount(used), name !== "slots") + (limit === null ? "" : ` / ${amount(limit)}`);
  return (
    <Gate
      name={name}
      figure={figure}
      use={limit ? used / limit : 0}
      note={limit === null ? t("No ceiling has been met yet.") : note}
    />
  );
}

export function BackendGates({ gates }: { gates: Gates }): JSX.Element {
  const { load, learned, speed_floor: floor } = gates;
  const speed = load.median_stream_tokens_per_second;
  const whileUp = gates.draining ? <Badge tone="notice">{t("Draining")}</Badge> : t("now");
  const state = gates.healthy ? whileUp : <Badge tone="critical">{t("Down")}</Badge>;
  const rate = learned.prefill_tokens_per_second;
  return (
    <Panel title={t("Gates of {name}", { name: gates.name })} note={state}>
      <div class="gauges" data-stale={!gates.healthy || undefined}>
        <Ceiling
          name="prefill_window"
          used={gates.unacknowledged_tokens}
          limit={gates.prefill_window_tokens}
          note={
            rate === null
              ? t("The prefill rate is not learned yet.")
              : t("Learned: {rate} prompt tokens/s.", { rate: amount(rate) })
          }
        />
        <Gate
          name="pace"
          figure={speed === null ? UNKNOWN : `${amount(speed)} tok/s`}
          use={floor && speed ? floor / speed : 0}
          note={
            floor === null
              ? t("No class in it has a minimum speed.")
              : t("Floor {floor} tok/s, the slowest is {debt} behind.", {
                  floor: amount(floor),
                  debt: duration(gates.pace_debt_ms),
                })
          }
        />
        <Ceiling name="slots" used={load.in_flight} limit={learned.slots} />
        <Ceiling name="kv_cache" used={gates.kv_tokens_used} limit={learned.kv_tokens} />
      </div>
    </Panel>
  );
}
