import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Diagnosis, Finding } from "../../api/insight";
import type { Loaded } from "../../api/poll";
import { Await, Badge, Link, Prose } from "../../parts/basics";
import { Gateway } from "../../state/gateway";
import { type Change, endsNow } from "../../state/place";
import { t, term } from "../../words";
import { evidence, verdict } from "../../words/findings";
import { clock } from "../../words/format";

const REQUESTS_OF: Record<string, Change> = {
  truncation: { outcome: "truncated", order: "newest" },
  broken_streams: { outcome: "stream_broken,upstream_error,timeout", order: "newest" },
  timeouts_inverted: { outcome: "client_gone", order: "newest" },
  retry_storm: { retry: "true", order: "newest" },
  repeated_prompts: { repeated: "true", order: "newest" },
};

/** The list that best shows a finding. */
export function requestsOf(finding?: Finding): Change {
  const waited = finding && "wait_p95_ms" in finding.numbers;
  const own = REQUESTS_OF[finding?.id ?? ""] ?? { order: waited ? "longest_wait" : "slowest" };
  return { view: "requests", ...own, ...(finding?.backend ? { backend: finding.backend } : {}) };
}

/** The doctor's one sentence. With `leadsOn`, also its first evidence and the ways onward. */
export function Verdict({ loaded, leadsOn }: { loaded: Loaded<Diagnosis>; leadsOn?: boolean }): JSX.Element {
  const firing = useContext(Gateway).alerts.data?.firing ?? [];
  const first = loaded.data?.findings[0];
  const tone = first?.severity ?? (loaded.data?.status === "healthy" ? "good" : "quiet");
  return (
    <section class={`verdict wide ${tone}`} aria-label={t("Verdict")}>
      <Await loaded={loaded}>
        {(diagnosis) => (
          <>
            <div>
              <h2>
                <Prose text={verdict(diagnosis)} />
              </h2>
              <p class="note">
                {clock(diagnosis.range.from)} – {endsNow() ? t("now") : clock(diagnosis.range.to)}
                {leadsOn &&
                  first &&
                  evidence(first)
                    .slice(0, 2)
                    .map((text) => ` · ${text}`)}
                {diagnosis.sampled && ` · ${t("Estimated from a sample.")}`}
              </p>
            </div>
            {leadsOn && (
              <p class="actions">
                {endsNow() && firing[0] && (
                  <Link to={{ view: "alerts" }}>
                    <Badge tone={firing[0].severity}>
                      {term("rule", firing[0].rule)}
                      {firing.length > 1 && ` +${firing.length - 1}`}
                    </Badge>
                  </Link>
                )}
                {first && (
                  <Link to={{ view: "doctor" }} class="button primary">
                    {t("Evidence and next step")}
                  </Link>
                )}
                {diagnosis.requests > 0 && (
                  <Link to={requestsOf(first)} class="button">
                    {t("Worst requests")}
                  </Link>
                )}
              </p>
            )}
          </>
        )}
      </Await>
    </section>
  );
}
