// One request: where its time went, who it waited behind, and what its engine was doing.

import type { JSX } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { LIVE_MS, SELDOM_MS, useApi } from "../../api/poll";
import type { Why } from "../../api/records";
import { Await, Empty, Link } from "../../parts/basics";
import { Outcome } from "../../parts/record";
import { Waterfall } from "../../parts/waterfall";
import { Gateway } from "../../state/gateway";
import { go, href } from "../../state/place";
import { sentences, t } from "../../words";
import { duration, percent, seconds } from "../../words/format";
import { waitingStory } from "../../words/story";
import { EngineState, Identity } from "./context";
import { Blame, Peers } from "./timing";

/** Logs are written a little before and after the request, on clocks that differ. */
const LINK_MARGIN_SECONDS = 60;

export function Detail({ id }: { id: string }): JSX.Element {
  const [hasEnded, setEnded] = useState(true);
  const loaded = useApi<Why>(`why/${encodeURIComponent(id)}`, hasEnded ? SELDOM_MS : LIVE_MS);
  const box = useRef<HTMLElement>(null);
  const outcome = loaded.data?.outcome;
  useEffect(() => {
    if (outcome !== undefined) setEnded(outcome !== null);
  }, [outcome]);
  useEffect(() => {
    box.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, []);
  return (
    <section
      class="panel wide detail"
      aria-label={t("Request")}
      ref={box}
      tabIndex={-1}
      onKeyDown={({ key }) => key === "Escape" && go(href({ id: null }))}
    >
      <header>
        <h2>
          {t("Request")} <code>{loaded.data?.id ?? id}</code>
        </h2>
        {loaded.data && <Outcome record={loaded.data} />}
        <span class="actions">
          {loaded.data && <Elsewhere why={loaded.data} />}
          <Link to={{ id: null }} class="button">
            {t("Close")}
          </Link>
        </span>
      </header>
      {loaded.failure?.status === 404 ? (
        <Empty>{t("No request has this id. Sampling may have left it out, or retention removed it.")}</Empty>
      ) : (
        <Await loaded={loaded}>
          {(why) => (
            <>
              <p class="story wide">{story(why)}</p>
              <div>
                <Waterfall record={why} marked={why.marked_phases} />
                <Peers why={why} />
              </div>
              <div>
                <Blame why={why} />
                <EngineState why={why} />
              </div>
              <Identity why={why} />
            </>
          )}
        </Await>
      )}
    </section>
  );
}

function story(why: Why): string {
  const [[blamed], [slower] = []] = [why.blame, why.decode_blame];
  return sentences([
    waitingStory(why),
    blamed &&
      t("{share} of the engine's work meanwhile was for tenant {name}.", {
        share: percent(blamed.share),
        name: blamed.tenant,
      }),
    slower &&
      t("Its decoding lost about {time}, {share} of it to tenant {name}.", {
        time: duration(why.decode_lost_ms),
        share: percent(slower.share),
        name: slower.tenant,
      }),
  ]);
}

/** `null` if the template needs something that the request lacks. */
function filled(template: string, why: Why): string | null {
  const from = Math.floor(seconds(why.arrived_at) - LINK_MARGIN_SECONDS) * 1e3;
  const to = Math.ceil(seconds(why.arrived_at) + why.total_ms / 1e3 + LINK_MARGIN_SECONDS) * 1e3;
  const { id, uid, trace_id, tenant, model, backend } = why;
  const times = {
    from: new Date(from).toISOString(),
    to: new Date(to).toISOString(),
    from_ms: from,
    to_ms: to,
  };
  const values = new Map(Object.entries({ id, uid, trace_id, tenant, model, backend, ...times }));
  const placeholder = /\{(\w+)\}/g;
  if ([...template.matchAll(placeholder)].some(([, name = ""]) => values.get(name) == null)) return null;
  return template.replace(placeholder, (_, name: string) => encodeURIComponent(values.get(name) ?? ""));
}

function Elsewhere({ why }: { why: Why }): JSX.Element {
  const settings = useContext(Gateway).settings.data;
  const links = [
    [t("Trace"), settings?.trace_url],
    [t("Logs"), settings?.logs_url],
    ["JSON", "api/v1/why/{uid}"],
  ];
  return (
    <>
      {links.map(([label, template]) => {
        const url = template && filled(template, why);
        return (
          url && (
            <a key={label} class="button" href={url} target="_blank" rel="noreferrer">
              {label} ↗
            </a>
          )
        );
      })}
    </>
  );
}
