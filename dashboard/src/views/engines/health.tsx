import type { JSX } from "preact";
import type { Engine } from "../../api/live";
import { Badge } from "../../parts/basics";
import { t } from "../../words";

/** Whether its signals are of the present. The gateway keeps the last ones of an engine that has gone. */
export function isHeard({ freshness, health_error }: Engine): boolean {
  return freshness === "fresh" && health_error === null;
}

/** An engine can pass its health check and fail every request. */
export function Health({ engine }: { engine: Engine }): JSX.Element {
  if (engine.failing && engine.health_error === null)
    return <Badge tone="critical">{t("Failing every request")}</Badge>;
  return engine.healthy ? (
    <Badge tone="good">{t("Healthy")}</Badge>
  ) : (
    <Badge tone="critical">{t("Down")}</Badge>
  );
}
