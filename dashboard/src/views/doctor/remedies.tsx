import type { JSX } from "preact";
import type { Diagnosis, Outlook, Remedy } from "../../api/insight";
import type { Loaded } from "../../api/poll";
import { Await, Empty, Panel } from "../../parts/basics";
import { Snippet } from "../../parts/snippet";
import { sentences, t } from "../../words";
import { steps } from "../../words/findings";
import { duration, percent } from "../../words/format";

const MOST_NAMES = 3;

/** The changes that helped in a replay of the incident, best first. */
export function Remedies({ loaded }: { loaded: Loaded<Diagnosis> }): JSX.Element {
  return (
    <Panel title={t("What would help")} note={t("Simulated, by replaying the incident")} wide>
      <Await loaded={loaded}>
        {({ advice, harmed }) => {
          const recorded = advice?.recorded;
          if (!recorded)
            return (
              <Empty>
                {t("No effect can be predicted, since a replay cannot repeat this incident.")}{" "}
                <span lang="en">{advice?.declined && `(${advice.declined})`}</span>
              </Empty>
            );
          if (advice.remedies.length === 0)
            return <Empty>{t("No setting that was tried helps, and nor do more replicas.")}</Empty>;
          const tenants = [...new Set(harmed.map(({ tenant }) => tenant))];
          const names = tenants.slice(0, MOST_NAMES).join(", ") + (tenants.length > MOST_NAMES ? ", …" : "");
          return (
            <ol class="points remedies">
              {advice.remedies.map((remedy) => (
                <li key={remedy.text}>
                  <b>{steps(remedy.text)}</b>
                  <p>{effect(names, recorded, remedy)}</p>
                  {remedy.config && <Snippet label={t("Merge into the config")} text={remedy.config} />}
                </li>
              ))}
            </ol>
          );
        }}
      </Await>
    </Panel>
  );
}

function effect(names: string, before: Outlook, { predicted: after, side_effect: cost }: Remedy): string {
  return sentences([
    t("For {names}, requests within objective go from {before} to about {after}.", {
      names,
      before: percent(before.within_objective_share),
      after: percent(after.within_objective_share),
    }),
    t("Their p95 goes from {before} to about {after}.", {
      before: duration(before.p95_total_ms),
      after: duration(after.p95_total_ms),
    }),
    cost &&
      cost.finishes_later_ms >= 1e3 &&
      t("{name} finishes {time} later.", { name: cost.tenant, time: duration(cost.finishes_later_ms) }),
    cost &&
      cost.unanswered_share >= 0.01 &&
      t("{share} more of {name}'s requests go unanswered.", {
        share: percent(cost.unanswered_share),
        name: cost.tenant,
      }),
  ]);
}
