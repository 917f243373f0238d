import { Compare } from "./compare";
import { Doctor } from "./doctor";
import { AlertsView } from "./doctor/alerts";
import { EnginesView } from "./engines";
import { KeysView } from "./keys";
import { Overview } from "./overview";
import { Queue } from "./queue";
import { Requests } from "./requests";
import { SessionsView } from "./sessions";

/** The names are those of `?view=`, which links from outside rely on. */
export const VIEWS = [
  { name: "overview", label: "Overview", Page: Overview },
  { name: "queue", label: "Queue", Page: Queue },
  { name: "sessions", label: "Sessions", Page: SessionsView },
  { name: "engines", label: "Engines", Page: EnginesView },
  { name: "requests", label: "Requests", Page: Requests },
  { name: "doctor", label: "Doctor", Page: Doctor },
  { name: "alerts", label: "Alerts", Page: AlertsView },
  { name: "compare", label: "Compare", Page: Compare },
  { name: "keys", label: "Keys", Page: KeysView },
] as const;

export type View = (typeof VIEWS)[number];
