import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Diagnosis, Finding } from "../../api/insight";
import { type Loaded, useApi } from "../../api/poll";
import type { Caused, Report } from "../../api/records";
import { Await, Badge, Link, Prose } from "../../parts/basics";
import { Gateway } from "../../state/gateway";
import { type Change, endsNow, filters, param, refreshMs, timed } from "../../state/place";
import { type Phrase, t, term } from "../../words";
import { evidence, title, verdict } from "../../words/findings";
import { clock, percent, sum } from "../../words/format";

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

type Props = { loaded: Loaded<Diagnosis>; leadsOn?: boolean; report?: Report };

/** Whose work cost most of the time, if one tenant's did. */
function Culprit({ caused, phrase }: { caused: Caused[]; phrase: Phrase }): JSX.Element | null {
  const [first] = caused;
  const share = (first?.waited_ms ?? 0) / sum(caused.map(({ waited_ms }) => waited_ms));
  // A lone tenant is no news, unless it is not the one that was chosen.
  const isNews = caused.length > 1 || (filters().length > 0 && first?.tenant !== param("tenant"));
  if (!first || !(share > 0.5) || !isNews) return null;
  return (
    <Link to={{ tenant: first.tenant, key: null }} class="culprit">
      {t(phrase, { share: percent(share), name: first.tenant })}
    </Link>
  );
}

/** That the chosen requests show no fault must not read as if the service had none. */
function Elsewhere(): JSX.Element | null {
  const first = useApi<Diagnosis>(timed("doctor"), refreshMs()).data?.findings[0];
  if (!first) return null;
  return (
    <Link
      to={{ view: "doctor", ...Object.fromEntries(filters().map(([name]) => [name, null])) }}
      class="culprit"
    >
      <Badge tone={first.severity}>{t("In all traffic")}</Badge> {title(first)}
    </Link>
  );
}

/** The doctor's one sentence. With `leadsOn`, also its first evidence and the ways onward. */
export function Verdict({ loaded, leadsOn, report }: Props): JSX.Element {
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
                {diagnosis.incident
                  ? t("Incident: {from} – {to}", {
                      from: clock(diagnosis.incident.from),
                      to: clock(diagnosis.incident.to),
                    })
                  : `${clock(diagnosis.range.from)} – ${endsNow() ? t("now") : clock(diagnosis.range.to)}`}
                {leadsOn && first && ` · ${evidence(first)[0] ?? ""}`}
                {first && diagnosis.estimated_cache && ` · ${t("Cached prompt tokens are estimated.")}`}
                {diagnosis.sampled && ` · ${t("Estimated from a sample.")}`}{" "}
                {report && first && "wait_p95_ms" in first.numbers && (
                  <Culprit
                    caused={report.waited_behind}
                    phrase="{share} of the waiting was behind tenant {name}."
                  />
                )}
                {report?.slowed_by && first && "tokens_per_second" in first.numbers && (
                  <Culprit
                    caused={report.slowed_by}
                    phrase="{share} of the slowing came from tenant {name}."
                  />
                )}
              </p>
              {!first && filters().length > 0 && <Elsewhere />}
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
