// A request's waiting, in a few sentences.

import { isEngineWaitKnown, type Timed } from "../api/records";
import { sentences, t, term } from ".";
import { count, duration, estimated } from "./format";

const SLIGHT_WAIT_MS = 100;

export function waitingStory(record: Timed): string {
  const isKnown = isEngineWaitKnown(record);
  const waitMs = record.queue_ms + (isKnown ? record.engine_wait_ms : 0);
  const total = duration(record.total_ms);
  const wait = estimated(duration(waitMs), record.split_source === "estimated" && record.engine_wait_ms > 0);
  const hasWaited = waitMs >= Math.min(SLIGHT_WAIT_MS, record.total_ms / 20) && waitMs > 0;
  const { place_in_line: place, held_by } = record;
  return sentences([
    place != null && t("It is still in line, with {count} ahead.", { count: count(place) }),
    isKnown &&
      t(hasWaited ? "It waited {wait} of {total}." : "It took {total}, with hardly any waiting.", {
        wait,
        total,
      }),
    !isKnown &&
      t("It took {total}. Its wait inside the engine is unknown, and is counted as prefill and decode.", {
        total,
      }),
    hasWaited &&
      held_by &&
      t("Our queue held it for {wait}, because {cause}.", {
        wait: duration(record.queue_ms),
        cause: term("held", held_by),
      }),
  ]);
}
