// What the shell reads once for all views.

import { createContext } from "preact";
import type { Alerts } from "../api/insight";
import type { Settings, Status } from "../api/live";
import type { Loaded } from "../api/poll";

export const Gateway = createContext<{
  status: Loaded<Status>;
  settings: Loaded<Settings>;
  alerts: Loaded<Alerts>;
}>({ status: {}, settings: {}, alerts: {} });
