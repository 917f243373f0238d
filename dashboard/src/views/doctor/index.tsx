import type { JSX } from "preact";
import type { Diagnosis, Finding } from "../../api/insight";
import { SELDOM_MS, useApi } from "../../api/poll";
import { Badge, Link, Meter, Panel, Prose } from "../../parts/basics";
import { refreshMs, selected } from "../../state/place";
import { t, term } from "../../words";
import { evidence, nextStep, remedy, title, unchecked } from "../../words/findings";
import { percent } from "../../words/format";
import { Planner } from "./planner";
import { Remedies } from "./remedies";
import { requestsOf, Verdict } from "./verdict";

export function Doctor(): JSX.Element {
  const loaded = useApi<Diagnosis>(selected("doctor"), refreshMs());
  const { findings = [], phases = [], not_checked = [], harmed = [] } = loaded.data ?? {};
  const replayed = useApi<Diagnosis>(harmed.length > 0 ? selected("remedies") : null, SELDOM_MS);
  // The replay takes back advice that did not help in it.
  const checked = (finding: Finding) => {
    const same = replayed.data?.findings.find(
      ({ id, variant }) => id === finding.id && variant === finding.variant,
    );
    return same && !replayed.outdated
      ? { ...finding, next_step: same.next_step, config: same.config }
      : finding;
  };
  return (
    <>
      <Verdict loaded={loaded} />
      {harmed.length > 0 && <Remedies loaded={replayed} />}
      {findings.map((finding) => (
        <FindingCard key={finding.id} finding={checked(finding)} />
      ))}
      {phases.length > 0 && (
        <Panel title={t("Where the time goes")} note={t("and what shortens it")}>
          {phases.map((heavy) => (
            <div key={heavy.phase} class="gauge">
              <span>{term("phase", heavy.phase)}</span>
              <b>{percent(heavy.share)}</b>
              <Meter share={heavy.share} colour={heavy.phase} />
              <span class="note">{remedy(heavy)}</span>
            </div>
          ))}
        </Panel>
      )}
      {(loaded.data?.requests ?? 0) > 0 && <Planner />}
      {not_checked.length > 0 && (
        <Panel title={t("Not checked")}>
          <ul class="points">
            {not_checked.map((each) => (
              <li key={each.text}>
                <Prose text={unchecked(each)} />
              </li>
            ))}
          </ul>
        </Panel>
      )}
    </>
  );
}

function FindingCard({ finding }: { finding: Finding }): JSX.Element {
  const { severity, hypothesis, symptom_of, tenant, backend, layer, examples, config } = finding;
  return (
    <article class={`panel wide finding ${severity}`}>
      <header>
        <Badge tone={severity}>{term("state", severity)}</Badge>
        <h2>{title(finding)}</h2>
        {hypothesis && <Badge tone="quiet">{t("Hypothesis")}</Badge>}
        {symptom_of && (
          <Badge tone="quiet">{t("Symptom of: {cause}", { cause: term("finding", symptom_of) })}</Badge>
        )}
        <code class="note">{finding.id}</code>
      </header>
      <div>
        <h3>{t("Evidence")}</h3>
        <ul class="points">
          {evidence(finding).map((text) => (
            <li key={text}>{text}</li>
          ))}
        </ul>
        <p class="actions">
          {examples.slice(0, 3).map((id, index) => (
            <Link key={id} to={{ ...requestsOf(finding), id }} class="button" title={id}>
              {t("Example {number}", { number: String(index + 1) })}
            </Link>
          ))}
          <Link to={requestsOf(finding)}>{t("Worst requests")}</Link>
          {tenant && <Link to={{ view: "overview", tenant }}>{t("Tenant {name}", { name: tenant })}</Link>}
          {layer === "our_queue" && <Link to={{ view: "queue" }}>{t("Queue")}</Link>}
          {(backend || ["engine_queue", "running_batch"].includes(layer)) && (
            <Link to={{ view: "engines", ...(backend ? { backend } : {}) }}>{backend ?? t("Engines")}</Link>
          )}
        </p>
      </div>
      <div>
        <h3>
          {t("Next step")} <Badge tone="quiet">{term("state", finding.more_replicas)}</Badge>
        </h3>
        <p>
          <Prose text={nextStep(finding)} />
        </p>
        {config && <pre>{config}</pre>}
      </div>
    </article>
  );
}
