import type { JSX } from "preact";
import type { Diagnosis } from "../../api/insight";
import { useApi } from "../../api/poll";
import type { Report } from "../../api/records";
import { Basis, useHistory } from "../../chart/history";
import { useMarks } from "../../chart/marks";
import { Await, Empty } from "../../parts/basics";
import { refreshMs, selected } from "../../state/place";
import { t } from "../../words";
import { Verdict } from "../doctor/verdict";
import { FirstSteps, useIsUnused } from "./first-steps";
import { Layers } from "./layers";
import { ByLength, Tenants } from "./tables";
import { Trends } from "./trends";

export function Overview(): JSX.Element {
  const diagnosis = useApi<Diagnosis>(selected("doctor"), refreshMs());
  const history = useHistory();
  const tenants = useApi<Report>(selected("report", { by: "tenant", limit: "50" }), refreshMs());
  const marks = useMarks();
  const isUnused = useIsUnused() && !history.data?.requests;
  if (isUnused)
    return (
      <>
        <Verdict loaded={diagnosis} leadsOn />
        <FirstSteps />
      </>
    );
  return (
    <>
      <Verdict loaded={diagnosis} leadsOn report={history.data} />
      <Layers report={history.data} fault={diagnosis.data?.findings[0]} />
      <Await loaded={history}>
        {(report) =>
          report.requests === 0 ? (
            <Empty>{t("No request has ended in this range. Try a longer range or fewer filters.")}</Empty>
          ) : (
            <>
              <Trends report={report} marks={marks} />
              <Tenants loaded={tenants} />
              <ByLength report={report} />
              <Basis report={report} />
            </>
          )
        }
      </Await>
    </>
  );
}
