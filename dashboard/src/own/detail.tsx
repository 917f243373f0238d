// One of the developer's requests: where its time went, and why.

import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { OwnRequest } from "../api/accounts";
import { HISTORY_MS, SELDOM_MS, usePoll } from "../api/poll";
import { isEngineWaitKnown } from "../api/records";
import { Await, Empty, Facts, Panel } from "../parts/basics";
import { cachedTokens, Outcome, tokens } from "../parts/record";
import { Waterfall } from "../parts/waterfall";
import { isChinese } from "../state/preferences";
import { sentences, t, term } from "../words";
import { clock, count, duration, estimated, money, percent } from "../words/format";
import { waitingStory } from "../words/story";

export function OwnDetail({
  id,
  secret,
  close,
}: {
  id: string;
  secret: string;
  close: () => void;
}): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const loaded = usePoll<OwnRequest>(`requests/${encodeURIComponent(id)}`, isOpen ? HISTORY_MS : SELDOM_MS, {
    key: secret,
  });
  const closer = useRef<HTMLButtonElement>(null);
  const outcome = loaded.data?.outcome;
  useEffect(() => setOpen(outcome === null), [outcome]);
  useEffect(() => closer.current?.focus(), []);
  const note = (
    <span class="actions">
      <code>{loaded.data?.id ?? id}</code>
      {loaded.data && <Outcome record={loaded.data} />}
      <button type="button" ref={closer} onClick={close}>
        {t("Close")}
      </button>
    </span>
  );
  return (
    <Panel title={t("Request")} note={note} wide>
      {loaded.failure?.status === 404 ? (
        <Empty>
          {t("This key has no request with this id. It may be another key's, or no longer kept.")}
        </Empty>
      ) : (
        <Await loaded={loaded}>{(record) => <Explained record={record} />}</Await>
      )}
    </Panel>
  );
}

/** The gateway's `explanation` is English only, and empty where there was no wait. The fields tell the same. */
function story(record: OwnRequest): string {
  if (!isChinese() && record.explanation.length > 0 && isEngineWaitKnown(record))
    return sentences(record.explanation);
  const { own_tenant_share: share, recomputed_tokens: again } = record;
  return sentences([
    waitingStory(record),
    share !== null &&
      t("{share} of the engine's work meanwhile was for your own tenant, and the rest for others.", {
        share: percent(share),
      }),
    Boolean(again) &&
      t("Its cache was evicted: about {count} tokens were read again.", { count: count(again) }),
  ]);
}

function Explained({ record }: { record: OwnRequest }): JSX.Element {
  const { reason, cost, ending } = record;
  return (
    <>
      <p class="story">{story(record)}</p>
      <p class="note" lang="en">
        {ending}
      </p>
      <div class="halves">
        <Waterfall record={record} />
        <Facts
          facts={[
            [t("Arrived"), clock(record.arrived_at)],
            [term("dimension", "requested_model"), record.requested_model],
            [term("dimension", "model"), record.model],
            [term("dimension", "class"), record.class],
            [term("dimension", "status"), record.status],
            [term("dimension", "reason"), reason && term("reason", reason)],
            [term("measure", "ttft"), duration(record.ttft_ms)],
            [term("measure", "tpot"), duration(record.tpot_ms)],
            [term("dimension", "prompt_length"), tokens(record, "prompt_tokens")],
            [t("Cached tokens"), cachedTokens(record)],
            [term("dimension", "output_length"), tokens(record, "output_tokens")],
            [t("Cost"), cost !== null && estimated(money(cost), record.cost_source !== "reported")],
          ]}
        />
      </div>
    </>
  );
}
